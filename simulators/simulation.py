"""A scenario played on a model's network, as its sensors would report it."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from itertools import count
from typing import Any, Protocol

import numpy as np
import pandas as pd

from monitor.core.arrays import Ints
from monitor.core.clock import to_rfc3339
from monitor.core.errors import InputError
from monitor.core.files.names import Names, from_other_end
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import SensorKind, Site
from simulators.instruments import SensorErrors, usual_offset
from simulators.plant import Plant, Stretch
from simulators.power_protection import BRANCH_FAULTS
from simulators.scenario import SENSOR_FAULTS, Fault, FaultKind, Scenario

# The first stretches are short, so that a live producer starts at once.
FIRST_STRETCH_FRAMES = 32
STRETCH_VALUES = 1 << 18
USUAL_GAIN = 0.05


class Simulated(Protocol):
    """A network and its sensors, as a fitted model has them."""

    @property
    def site(self) -> Site: ...

    @property
    def network(self) -> Any: ...


def plant_type(domain: str) -> type[Plant]:
    plant: type[Plant] = getattr(import_module(f"simulators.{domain}"), f"{domain.title()}Plant")
    return plant


class Simulation:
    """The same model and scenario always give the same readings. `faults` is the truth, with nothing left out."""

    def __init__(self, model: Simulated, scenario: Scenario) -> None:
        if model.site.method == "districts":
            raise InputError(f"{model.site.name} is watched by districts, so it has no network to simulate")
        self.site, self.scenario, self._network = model.site, scenario, model.network
        self._fresh_plant: Plant | None = self._build_plant()
        self.faults = self._completed(self._fresh_plant)

    @property
    def frames(self) -> int:
        return int(np.ceil(self.scenario.duration / self.scenario.step - 1e-6))

    def stretches(self) -> Iterator[Stretch]:
        plant, self._fresh_plant = self._fresh_plant or self._build_plant(), None
        instruments = SensorErrors(self.site, self.scenario, self.faults, self._random(1))
        physical = [fault for fault in self.faults if fault.kind not in SENSOR_FAULTS]
        for stretch in plant.run(self._times(), physical, self._random(2)):
            yield replace(stretch, readings=instruments.read(stretch.readings))

    def readings(self) -> Iterator[Readings]:
        return (stretch.readings for stretch in self.stretches())

    def to_frame(self) -> pd.DataFrame:
        return readings_frame(Readings.join(self.readings()), self.site)

    def _build_plant(self) -> Plant:
        return plant_type(self.site.domain)(self._network, self.site, self.scenario)

    def _random(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.scenario.seed, self.scenario.start % 2**64, purpose])

    def _times(self) -> Iterator[Ints]:
        longest, first = max(FIRST_STRETCH_FRAMES, STRETCH_VALUES // len(self.site.sensors)), 0
        for doubling in count():
            if first >= self.frames:
                return
            last = min(self.frames, first + min(longest, FIRST_STRETCH_FRAMES << min(doubling, 20)))
            yield self.scenario.start + np.rint(np.arange(first, last) * self.scenario.step).astype(np.int64)
            first = last

    def _completed(self, plant: Plant) -> tuple[Fault, ...]:
        named, problems = [], []
        for fault in self.scenario.faults:
            try:
                named.append(self._checked(fault, plant))
            except InputError as error:
                problems.append(f"{fault.kind}: {error}")
        if problems:
            raise InputError(f"the faults don't fit {self.site.name}", problems)
        random, chosen = self._random(0), list[Fault]()
        for position, fault in enumerate(named):
            others = [*chosen, *(later for later in named[position + 1 :] if later.element is not None)]
            if fault.kind in SENSOR_FAULTS:
                chosen.append(self._complete_sensor_fault(fault, others, random))
            else:
                chosen.append(plant.complete(fault, [f for f in others if f.kind not in SENSOR_FAULTS], random))
        return tuple(sorted(chosen, key=lambda fault: fault.start))

    def _checked(self, fault: Fault, plant: Plant) -> Fault:
        if fault.kind not in SENSOR_FAULTS | plant.fault_kinds:
            raise InputError(f"a {self.site.domain} network can't have this fault")
        if fault.start >= self.scenario.start + self.scenario.duration:
            raise InputError(f"it starts at {to_rfc3339(fault.start)}, after the simulation ends")
        if fault.end is not None and fault.end <= fault.start:
            raise InputError("it must end after it starts")
        if fault.element is None:
            return fault
        names = Names(self.site.names() if fault.kind in SENSOR_FAULTS else plant.elements(fault.kind))
        other_name = from_other_end(fault.element) if fault.kind in BRANCH_FAULTS else fault.element
        if (element := names.find(fault.element) or names.find(other_name)) is None:
            raise InputError(f"there is no {fault.element!r} that can have this fault{names.hint(fault.element)}")
        return replace(fault, element=element)

    def _complete_sensor_fault(self, fault: Fault, others: list[Fault], random: np.random.Generator) -> Fault:
        sensors = {sensor.name: sensor for sensor in self.site.sensors}
        if fault.element is None:
            free = [name for name in sensors if name not in {f.element for f in others if f.kind in SENSOR_FAULTS}]
            kinds = [SensorKind.FLOW] if fault.kind == FaultKind.GAIN else [SensorKind.PRESSURE, SensorKind.ANGLE]
            main = [name for name in free if sensors[name].kind in kinds]
            fault = replace(fault, element=str(random.choice(main or free or list(sensors))))
        if fault.kind in (FaultKind.OFFSET, FaultKind.DRIFT) and fault.size is None:
            fault = replace(fault, size=usual_offset(sensors[str(fault.element)]))
        if fault.kind == FaultKind.GAIN and fault.size is None:
            fault = replace(fault, size=USUAL_GAIN)
        if fault.kind == FaultKind.DRIFT and not fault.growth:
            end = self.scenario.start + self.scenario.duration if fault.end is None else fault.end
            fault = replace(fault, growth=end - fault.start)
        return fault


def readings_frame(readings: Readings, site: Site) -> pd.DataFrame:
    frame = pd.DataFrame(readings.values, columns=site.names())
    frame.insert(0, "time", pd.DatetimeIndex(readings.times.view("datetime64[us]"), tz="UTC"))
    return frame
