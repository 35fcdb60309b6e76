"""Scenarios as they are typed on the command line."""

import math
import re
from collections.abc import Mapping, Sequence

from monitor.cli.times import parse_duration, parse_moment, parse_seconds, parse_time
from monitor.core.clock import SECOND, Micros
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site
from simulators.scenario import Fault, FaultKind, Scenario
from simulators.simulation import plant_type

# A Monday, and fixed, so that the same command writes the same file.
USUAL_START = "2025-01-06T00:00:00"
# Faults with no start are spread over this part of the run, which leaves time to learn before and to decide after.
FAULT_SPAN = (0.4, 0.8)
SHORTEST_STEP = SECOND / 1000
MOST_FRAMES = 200_000_000

_SETTINGS = ("start", "end", "size", "growth")


def typed_scenario(
    site: Site,
    start: str | None,
    duration: str | None,
    step: str | None,
    faults: Mapping[str, Sequence[str] | None],
    live_speed: float | None,
) -> Scenario:
    """`live_speed` is how many times faster than real time the frames are to be sent, if they go to a broker."""
    plant = plant_type(site.domain)
    length = plant.usual_duration if duration is None else parse_duration(duration)
    interval = plant.usual_step if step is None else _parse_step(step)
    if interval < SHORTEST_STEP or not 0 < length / interval <= MOST_FRAMES:
        raise InputError(f"the step must be 1 ms or more, and the duration from 1 to {MOST_FRAMES:,} steps")
    if start is None and live_speed is not None:
        # The last frame is sent at its own time, so that none lies in the future.
        first = parse_time("now") - round(length * max(0.0, 1 - 1 / live_speed))
        first -= first % max(SECOND, round(interval))
    else:
        first = parse_time(start or USUAL_START, site.timezone)

    typed = [(FaultKind(kind), text) for kind, texts in faults.items() for text in texts or ()]
    parsed, problems = [], []
    for position, (kind, text) in enumerate(typed):
        share = FAULT_SPAN[0] + (FAULT_SPAN[1] - FAULT_SPAN[0]) * position / len(typed)
        usual = first + round(round(length * share / interval) * interval)
        try:
            parsed.append(_parse_fault(kind, text, first, usual, site.timezone))
        except InputError as error:
            problems.append(f"--{kind.replace('_', '-')} {text}: {error}")
    if problems:
        raise InputError("some faults can't be read", problems)
    return Scenario(first, length, interval, tuple(parsed))


def _parse_step(text: str) -> float:
    if rate := re.fullmatch(r"(\d+(?:\.\d+)?) *(?:/s|hz)", text.lower()):
        return SECOND / float(rate[1]) if float(rate[1]) else 0.0
    return parse_seconds(text) * SECOND


def _parse_fault(kind: FaultKind, text: str, origin: Micros, usual_start: Micros, timezone: str) -> Fault:
    element, *pairs = re.split(r"(?:^|,) *(?=\w+=)", text)
    settings = {name.lower(): value.strip() for name, _, value in (pair.partition("=") for pair in pairs)}
    if unknown := sorted(set(settings) - set(_SETTINGS)):
        raise InputError(f"{', '.join(unknown)} is not one of {', '.join(_SETTINGS)}")
    return Fault(
        kind,
        start=parse_moment(settings["start"], origin, timezone) if "start" in settings else usual_start,
        element=None if element.lower() in ("", "any") else element,
        end=parse_moment(settings["end"], origin, timezone) if "end" in settings else None,
        size=_parse_size(settings["size"]) if "size" in settings else None,
        growth=parse_duration(settings.get("growth", "0")),
    )


def _parse_size(text: str) -> float:
    try:
        if math.isfinite(size := float(text)):
            return size
    except ValueError:
        pass
    raise InputError(f"the size {text!r} is not a number")
