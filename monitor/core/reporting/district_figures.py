"""The figures that leakage engineers keep for each district metered area."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DistrictFigures:
    """Of one district over the seven days that end with `day`. A figure that the readings can't give is None."""

    district: str
    day: str
    """The last whole day, as YYYY-MM-DD in the model's time zone."""
    minimum_night_flow_m3h: float | None
    """The lowest hour's net inflow between midnight and 06:00; the median of the nights."""
    night_use_m3h: float | None
    """What customers draw in that hour: from the district table, or else estimated from the day's demand."""
    leakage_m3h: float | None
    """The day's mean real loss, estimated from the night flow. Districts are ranked by it."""
    leakage_share: float | None
    """Of the inflow, from 0 to 1."""
    inflow_m3d: float | None
    """Net of what flows on to other districts."""
    consumption_m3d: float | None
    """Billed, if the district table gives it. Otherwise the inflow less the leakage."""
    unaccounted_m3d: float | None
    """Inflow less billed consumption and leakage: meter error, theft and unbilled use. None if nothing is billed."""
