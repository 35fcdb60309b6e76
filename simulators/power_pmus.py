"""From the voltages of buses to what PMUs send, through the filters of IEEE C37.118.1, annex C."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.core.telemetry.units import is_per_unit
from monitor.power.physics.channels import base_amperes, base_kilovolts, terminal_names
from monitor.power.physics.grid import Complexes, Grid
from simulators.scenario import Filters

CLASS_M_BAND = 1 / 3  # of the frame rate: where the filter has halved a signal
CLASS_M_FRAMES = 9  # that its window spans
FILTER_POINTS = 401


class Pmus:
    """A sensor's phasor is its bus's voltage, or the current into its branch."""

    def __init__(self, grid: Grid, site: Site, filters: Filters, step: float) -> None:
        """`step` is the time between frames, in s."""
        self._kinds = np.array([sensor.kind for sensor in site.sensors])
        self._is_current = np.isin(self._kinds, (SensorKind.CURRENT, SensorKind.CURRENT_ANGLE))
        self.only_angles = bool((self._kinds == SensorKind.ANGLE).all()) and filters == Filters.NONE
        ends = {name: end for end, name in enumerate(terminal_names(grid))} if self._is_current.any() else {}
        places = {name: bus for bus, name in enumerate(grid.buses)}
        elements = list(zip((sensor.element for sensor in site.sensors), self._is_current, strict=True))
        self._terminals = np.array([ends[name] for name, is_current in elements if is_current], np.int64)
        own = np.array([grid.ends.ravel()[ends[name]] if is_current else places[name] for name, is_current in elements])
        far = grid.ends.ravel()[self._terminals ^ 1]
        self.buses = own if self.only_angles else np.union1d(own, far)
        """Those whose voltages are needed."""
        self._own, self._far = self.buses.searchsorted(own), self.buses.searchsorted(far)
        self._bases = np.ones(len(own))
        for column, (sensor, bus) in enumerate(zip(site.sensors, own, strict=True)):
            if sensor.kind == SensorKind.CURRENT:
                self._bases[column] = base_amperes(grid, bus)
            elif sensor.kind == SensorKind.VOLTAGE and not is_per_unit(sensor.unit):
                self._bases[column] = 1000 * base_kilovolts(grid, bus)
        self.nominal = 50 if round(1 / step) in (25, 50, 100) else 60
        turns = np.unique(own, return_inverse=True)[1] % 2 == 1
        self._class_m = turns if filters == Filters.MIXED else np.full(len(own), filters == Filters.M)
        self.reach = 0.0 if filters == Filters.NONE else min(max(CLASS_M_FRAMES * step / 2, 0.02), 1.0)
        """How long before and after a step the filters show it, in s."""
        self._lags = np.linspace(-self.reach, self.reach, FILTER_POINTS)
        triangle = np.maximum(1 - np.abs(self._lags) * self.nominal, 0)
        low_pass = np.sinc(2 * CLASS_M_BAND / step * self._lags) * np.hamming(FILTER_POINTS)
        self._step_responses = [(shape.cumsum() - shape / 2) / shape.sum() for shape in (triangle, low_pass)]

    def phasors(self, voltages: Complexes, admittance: Complexes) -> Complexes:
        """Take the voltages of `buses` (frames, buses), NaN where dead, and the branches' admittances as switched."""
        phasors, (branch, end) = voltages[:, self._own], np.divmod(self._terminals, 2)
        near, far = phasors[:, self._is_current], np.nan_to_num(voltages[:, self._far])
        phasors[:, self._is_current] = admittance[branch, end, end] * near + admittance[branch, end, 1 - end] * far
        return np.asarray(phasors)

    def smearing(self, seconds: Floats, step: Complexes) -> Complexes:
        """Return what the filters add to the phasors (frames, sensors), at these times from a sudden `step` of each."""
        class_p, class_m = (np.interp(seconds, self._lags, each) - (seconds >= 0) for each in self._step_responses)
        return np.asarray(np.where(self._class_m, class_m[:, None], class_p[:, None]) * np.nan_to_num(step))

    def values(self, phasors: Complexes, frequencies: Floats) -> Floats:
        """Return the frames in inside units. `frequencies` are those of `buses`, in Hz above nominal."""
        is_angle = np.isin(self._kinds, (SensorKind.ANGLE, SensorKind.CURRENT_ANGLE))
        values = np.where(is_angle, np.angle(phasors), np.abs(phasors) * self._bases)
        return np.where(self._kinds == SensorKind.FREQUENCY, self.nominal + frequencies[:, self._own], values)
