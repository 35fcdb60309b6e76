"""What a fit found, for an engineer to read."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from monitor.core.clock import SECOND
from monitor.core.telemetry.sensors import Site
from monitor.power.detection.fitting import Parameters
from monitor.power.detection.watch import LEAST_SAMPLES
from monitor.power.physics.channels import Channels
from monitor.power.physics.grid import Grid
from monitor.power.physics.operating_point import estimate
from monitor.power.placement.visibility import visibility

NAMES_SHOWN = 5


def report(grid: Grid, site: Site, parameters: Parameters) -> dict[str, Any]:
    filed, grid, learned = grid, parameters.case(grid), parameters.learned
    channels = Channels(grid, site)
    buses, names, branches = channels.buses, np.array(channels.names), np.array(grid.branches)
    live = grid.islands()[buses] >= 0
    found: dict[str, Any] = {"buses": len(grid.buses), "sensors": len(site.sensors)}
    found["lines_found_open"] = branches[filed.closed & ~grid.closed].tolist()
    found["lines_found_closed"] = branches[~filed.closed & grid.closed].tolist()
    found["sensors_late_by_s"] = {
        name: late for name, late in zip(channels.names, learned.delays.tolist(), strict=True) if late
    }
    covariance = None
    if learned.steps.rolling.weight >= LEAST_SAMPLES:
        covariance = learned.steps.covariance(parameters.shape)
        found["seconds_between_frames"] = round(learned.interval / SECOND, 4)
        found["change_between_frames_deg"] = round(float(np.degrees(np.sqrt(np.median(np.diag(covariance))))), 4)
    if (known := live & np.isfinite(learned.baseline) & (learned.delays == 0)).sum() > 1:
        point = estimate(grid, buses[known], learned.baseline[known])
        found["load_against_case"] = round(float(point.load_scale), 2)
        odd = zip(names[known][~point.trusted].tolist(), np.degrees(point.misfit[~point.trusted]).tolist(), strict=True)
        found["sensors_that_contradict_the_case_deg"] = {name: round(misfit, 1) for name, misfit in odd}
    found["sensors_on_dead_buses"] = names[~live].tolist()
    view = visibility(grid, buses, covariance, channels.terminals)
    found |= view.summary() | {
        "look_alike_groups": [branches[group].tolist() for group in view.groups()],
        "lines_seen_as_lost_load_or_generation": branches[view.seen & view.like_injection].tolist(),
        "unseen_lines": branches[view.in_service & ~view.seen].tolist(),
    }
    return found | {"verdict": list(_verdict(found, covariance is not None, len(channels.terminals) > 0))}


def _verdict(found: dict[str, Any], learned: bool, has_currents: bool) -> Iterator[str]:
    yield (
        f"Of {found['branches_in_service']} branches, these PMUs can name {found['named_alone']} alone and "
        f"{found['named_as_one_of_a_group']} as one of a group; {found['unseen']} would trip unseen."
    )
    for state, other in (("open", "closed"), ("closed", "open")):
        if lines := found[f"lines_found_{state}"]:
            yield f"The history shows {_some(lines)} {state}, not {other} as in the case file; the model follows it."
    if late := found["sensors_late_by_s"]:
        yield f"The time stamps of {_some(list(late))} are wrong by whole seconds; have those clocks checked."
    if odd := found.get("sensors_that_contradict_the_case_deg"):
        yield f"The angles of {_some(list(odd))} contradict the case; check their buses and phases."
    if not learned:
        yield "No noise was learned from a history, so an outage from before the first readings will count as normal."
    elif found["named_alone"] < found["branches_in_service"]:
        more = "more PMUs" if has_currents else "the PMUs' line currents, or more PMUs"
        yield f"To name more lines, add {more} where `mainsight place` suggests."


def _some(names: list[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
