"""The few kinds of panel that the dashboards are made of, and the frame around them."""

from collections.abc import Mapping, Sequence
from itertools import count
from string import ascii_uppercase
from typing import TypeAlias

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as common_types
from grafana_foundation_sdk.models import dashboard as types
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

Panel: TypeAlias = stat.Panel | table.Panel | timeseries.Panel

SOURCE = common_types.DataSourceRef(type_val="prometheus", uid="${datasource}")
TAG = "mainsight"
GRID_WIDTH = 24
NUMBER_HEIGHT, CHART_HEIGHT = 4, 8


def number(title: str, description: str, query: str, *, unit: str = "none", alarm: str | None = None) -> stat.Panel:
    """The present value. It takes the colour `alarm` when it is above zero, and is green otherwise."""
    panel = stat.Panel()
    _label(panel, title, description, NUMBER_HEIGHT)
    # Grafana paints "No data" in the colour of the lowest step, which therefore must not be green.
    steps = [(None, "text"), *([(0, "green"), (0.5, alarm)] if alarm else [])]
    thresholds = dashboard.ThresholdsConfig().mode(types.ThresholdsMode.ABSOLUTE)
    return (
        panel.with_target(_query(query).instant())
        .unit(unit)
        .thresholds(thresholds.steps([types.Threshold(value=value, color=colour) for value, colour in steps]))
        .graph_mode(common_types.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    )


def chart(
    title: str,
    description: str,
    queries: Mapping[str, str],
    *,
    unit: str = "none",
    limit: tuple[str, str] | None = None,
) -> timeseries.Panel:
    """Lines over time. `queries` are by legend, and `limit` is the legend and query of an alert's threshold."""
    panel = timeseries.Panel()
    _label(panel, title, description, CHART_HEIGHT)
    for name, (legend, query) in zip(ascii_uppercase, queries.items(), strict=False):
        panel.with_target(_query(query, name).range().legend_format(legend))
    if limit:
        panel.with_target(_query(limit[1], "limit").range().legend_format(limit[0]))
        dashes = types.DynamicConfigValue("custom.lineStyle", {"fill": "dash", "dash": [10, 10]})
        red = types.DynamicConfigValue("color", {"mode": "fixed", "fixedColor": "red"})
        panel.override_by_query("limit", [dashes, red])
    below = common.VizLegendOptions().show_legend(True).placement(common_types.LegendPlacement.BOTTOM)
    return (
        panel.unit(unit)
        .axis_soft_min(0)
        .line_interpolation(common_types.LineInterpolation.STEP_AFTER)
        .legend(below.display_mode(common_types.LegendDisplayMode.LIST))
        .tooltip(common.VizTooltipOptions().mode(common_types.TooltipDisplayMode.MULTI))
    )


def tally(title: str, description: str, counter: str, *labels: str) -> timeseries.Panel:
    """Bars of how often something happened."""
    legend = " ".join(f"{{{{{label}}}}}" for label in labels)
    query = f"round(sum by ({', '.join(labels)}) (increase({counter}[$__interval])))"
    return (
        chart(title, description, {legend: query})
        .interval("1m")
        .decimals(0)
        .draw_style(common_types.GraphDrawStyle.BARS)
        .fill_opacity(80)
        .stacking(common.StackingConfig().mode(common_types.StackingMode.NORMAL))
    )


def listing(title: str, description: str, series: str, *labels: str) -> table.Panel:
    """A table of the labels of the series that exist now."""
    panel = table.Panel()
    _label(panel, title, description, CHART_HEIGHT)
    query = _query(f"group by ({', '.join(labels)}) ({series})").instant().format(PromQueryFormat.TABLE)
    columns = {
        "excludeByName": {"Time": True, "Value": True},
        "indexByName": {label: place for place, label in enumerate(labels)},
    }
    return panel.with_target(query).with_transformation(types.DataTransformerConfig("organize", options=columns))


def ranking(title: str, description: str, query: str, *, unit: str) -> table.Panel:
    """A table of the present values, the largest first."""
    panel = table.Panel()
    _label(panel, title, description, CHART_HEIGHT)
    panel.with_target(_query(f"sort_desc({query})").instant().format(PromQueryFormat.TABLE))
    options = {"excludeByName": {"Time": True}, "renameByName": {"Value": title}}
    return panel.unit(unit).with_transformation(types.DataTransformerConfig("organize", options=options))


def board(title: str, since: str, networks: str, rows: Sequence[Sequence[Panel]]) -> types.Dashboard:
    """`networks` is a series whose `network` label fills the $network menu. A row's panels share its width."""
    menu = (
        dashboard.QueryVariable("network")
        .label("Network")
        .datasource(SOURCE)
        .query(f"label_values({networks}, network)")
        .refresh(types.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(types.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(types.VariableOption(text=["All"], value=["$__all"]))
    )
    others = dashboard.DashboardLink("Mainsight").type(types.DashboardLinkType.DASHBOARDS).tags([TAG])
    others.build().placement = None  # the SDK's default hides the links in a menu
    built = (
        dashboard.Dashboard(f"Mainsight: {title}")
        .uid(f"{TAG}-{title}")
        .tags([TAG])
        .readonly()
        .time(f"now-{since}", "now")
        .refresh("10s")
        .tooltip(types.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(menu)
    )
    numbers = count(1)
    for row in rows:
        for panel in row:
            built.with_panel(panel.id(next(numbers)).span(GRID_WIDTH // len(row)))
    return built.build()


def _label(panel: Panel, title: str, description: str, height: int) -> None:
    panel.title(title).description(description).datasource(SOURCE).height(height)


def _query(expression: str, name: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(name).expr(expression)
