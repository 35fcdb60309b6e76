"""What a fit found, for an engineer to read."""

from typing import Any

import numpy as np

from monitor.core.clock import SECOND
from monitor.core.sensors import Site
from monitor.power.detection.fitting import Parameters
from monitor.power.detection.watch import LEAST_SAMPLES
from monitor.power.physics.grid import Grid
from monitor.power.physics.operating_point import estimate
from monitor.power.placement.visibility import visibility


def report(grid: Grid, site: Site, parameters: Parameters) -> dict[str, Any]:
    learned, names = parameters.learned, np.array(site.names())
    buses = grid.bus_indices([sensor.element for sensor in site.sensors])
    live = grid.islands()[buses] >= 0
    found: dict[str, Any] = {"buses": len(grid.buses), "sensors": len(buses)}
    covariance = None
    if learned.steps.rolling.weight >= LEAST_SAMPLES:
        covariance = learned.steps.covariance(parameters.shape)
        found["seconds_between_frames"] = round(learned.interval / SECOND, 4)
        found["change_between_frames_deg"] = round(float(np.degrees(np.sqrt(np.median(np.diag(covariance))))), 4)
    if (known := live & np.isfinite(learned.baseline)).sum() > 1:
        point = estimate(grid, buses[known], learned.baseline[known])
        found["load_against_case"] = round(float(point.load_scale), 2)
        odd = zip(names[known][~point.trusted].tolist(), np.degrees(point.misfit[~point.trusted]).tolist(), strict=True)
        found["sensors_that_contradict_the_case_deg"] = {name: round(misfit, 1) for name, misfit in odd}
    found["sensors_on_dead_buses"] = names[~live].tolist()
    view, branches = visibility(grid, buses, covariance), np.array(grid.branches)
    return (
        found
        | view.summary()
        | {
            "look_alike_groups": [branches[group].tolist() for group in view.groups()],
            "lines_seen_as_lost_load_or_generation": branches[view.seen & view.like_injection].tolist(),
            "unseen_lines": branches[view.in_service & ~view.seen].tolist(),
        }
    )
