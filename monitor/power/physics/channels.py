"""What a site's sensors measure on a grid, and the real-valued signals that its models are compared with."""

from collections import Counter
from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import SensorKind, Site
from monitor.power.physics.grid import Complexes, Grid

UNITS = {
    SensorKind.ANGLE: "deg",
    SensorKind.VOLTAGE: "pu",
    SensorKind.FREQUENCY: "Hz",
    SensorKind.CURRENT: "A",
    SensorKind.CURRENT_ANGLE: "deg",
}
LARGEST_CURRENT = 1e4  # pu


class Quantity(IntEnum):
    """Currents are in pu, and taken against their own bus's voltage angle, so that clock and wiring errors cancel."""

    ANGLE = 0
    LOG_VOLTAGE = 1
    ACTIVE_CURRENT = 2
    REACTIVE_CURRENT = 3
    CURRENT = 4
    """Its magnitude. Where its angle and its bus's are measured too, the two parts above follow it."""


_PARTS = (Quantity.ACTIVE_CURRENT, Quantity.REACTIVE_CURRENT)


@dataclass(frozen=True, eq=False)
class Signals:
    """One entry for each signal. The voltage angles come first, in the site's order."""

    quantity: Ints
    bus: Ints
    terminal: Ints
    """2·branch + end for a current, and otherwise -1."""
    column: Ints
    """In the site's frames."""
    phase_column: Ints
    """Of a current's own angle."""
    clock: Ints
    """The first voltage angle at its bus, as a signal, or -1 if there is none."""
    scale: Floats

    def __len__(self) -> int:
        return len(self.bus)

    def __getitem__(self, chosen: Ints) -> "Signals":
        return Signals(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def far_buses(self, grid: Grid) -> Ints:
        return np.where(self.terminal < 0, self.bus, grid.ends.ravel()[self.terminal ^ 1])

    def phasors(self, grid: Grid, near: Complexes, far: Complexes) -> Complexes:
        """Return each signal's current, given the voltages (..., signals) at its own end and the other."""
        branch, end = np.divmod(self.terminal, 2)
        own, mutual = grid.admittance[branch, end, end], grid.admittance[branch, end, 1 - end]
        return np.asarray((own * near + mutual * far) * (grid.closed[branch] & (self.terminal >= 0)))

    def of(self, near: Complexes, current: Complexes, start: Complexes) -> Floats:
        """Return the signals (..., signals). Angles and log voltages are counted from the voltages `start`."""
        ratio, against = near / start, current * near.conj() / np.abs(near)
        options = np.angle(ratio), np.log(np.abs(ratio)), against.real, against.imag, np.abs(current)
        return np.asarray(np.choose(self.quantity, options))

    def gradients(self, grid: Grid) -> tuple[Complexes, Complexes, Complexes]:
        """Return g for the near voltage, the far one and the current, such that a change Δ moves a signal by Re(gΔ)."""
        near, far, nudge = grid.voltage[self.bus], grid.voltage[self.far_buses(grid)], 1e-7
        nudges = nudge * np.einsum("ij,k->ijk", np.eye(3), np.array([1, 1j]))[..., None]
        current = self.phasors(grid, near + nudges[0], far + nudges[1]) + nudges[2] * (self.terminal >= 0)
        slopes = (self.of(near + nudges[0], current, near) - self.of(near, self.phasors(grid, near, far), near)) / nudge
        of_near, of_far, of_current = slopes[:, 0] - 1j * slopes[:, 1]
        return of_near, of_far, of_current


class Channels:
    def __init__(self, grid: Grid, site: Site) -> None:
        self.angles, self.frequencies = site.columns(SensorKind.ANGLE), site.columns(SensorKind.FREQUENCY)
        self.width = len(site.sensors)
        self.names = [site.sensors[column].name for column in self.angles]
        self.buses = grid.bus_indices([site.sensors[column].element for column in self.angles])
        clocks = {bus: channel for channel, bus in reversed(list(enumerate(self.buses.tolist())))}
        rows = [(Quantity.ANGLE, bus, -1, at, at, 1.0) for bus, at in zip(self.buses, self.angles, strict=True)]
        voltages = site.columns(SensorKind.VOLTAGE)
        voltage_buses = grid.bus_indices([site.sensors[column].element for column in voltages])
        rows += [(Quantity.LOG_VOLTAGE, bus, -1, at, at, 1.0) for bus, at in zip(voltage_buses, voltages, strict=True)]
        terminals = {name: terminal for terminal, name in enumerate(terminal_names(grid))}
        phases = {site.sensors[column].element: column for column in site.columns(SensorKind.CURRENT_ANGLE)}
        for column in site.columns(SensorKind.CURRENT).tolist():
            element = site.sensors[column].element
            bus = int(grid.ends.ravel()[terminals[element]])
            both = element in phases and bus in clocks
            for quantity in (Quantity.CURRENT, *(Quantity.ACTIVE_CURRENT, Quantity.REACTIVE_CURRENT) * both):
                scale = 1 / base_amperes(grid, bus)
                rows.append((quantity, bus, terminals[element], column, phases.get(element, column), scale))
        table = np.array(rows, dtype=float).reshape(-1, 6)
        quantities, buses, ends, columns, phase_columns = table[:, :5].T.astype(np.int64)
        clock = np.array([clocks.get(bus, -1) for bus in buses.tolist()], dtype=np.int64)
        clock[: len(self.angles)] = np.arange(len(self.angles))
        self.signals = Signals(quantities, buses, ends, columns, phase_columns, clock, table[:, 5])
        self.terminals = np.unique(ends[ends >= 0])
        """The ends of branches whose current is measured, as in `Signals.terminal`."""
        self.screened = self.signals[np.flatnonzero(~np.isin(quantities, _PARTS))]
        """The signals that are watched for steps at all times."""

    def angles_of(self, frames: Floats) -> Floats:
        return frames if len(self.angles) == self.width else frames[:, self.angles]

    def screen(self, frames: Floats) -> Floats:
        return self.angles_of(frames) if len(self.screened) == len(self.angles) else self.read(frames, self.screened)

    def read(self, frames: Floats, signals: Signals) -> Floats:
        """Turn the site's frames into (frames, signals)."""
        values = frames[:, signals.column] * signals.scale
        voltages = signals.quantity == Quantity.LOG_VOLTAGE
        values[:, voltages] = np.log(np.where(values[:, voltages] > 0, values[:, voltages], np.nan))
        values[(np.abs(values) > LARGEST_CURRENT) & (signals.terminal >= 0)] = np.nan
        for quantity, part in zip(_PARTS, (np.cos, np.sin), strict=True):
            own = signals.quantity == quantity
            lead = frames[:, signals.phase_column[own]] - frames[:, self.angles[signals.clock[own]]]
            # A current of exactly zero has no angle.
            values[:, own] *= np.where(values[:, own] == 0, 0, part(lead))
        return np.asarray(values)


def terminal_names(grid: Grid) -> list[str]:
    """Name each branch from each of its ends, in the order of `Signals.terminal`."""
    circuits: Counter[frozenset[int]] = Counter()
    names = []
    for start, end in grid.ends.tolist():
        circuits[pair := frozenset((start, end))] += 1
        circuit = f"#{circuits[pair]}" * (circuits[pair] > 1)
        names += [f"{grid.buses[start]}-{grid.buses[end]}{circuit}", f"{grid.buses[end]}-{grid.buses[start]}{circuit}"]
    return names


def base_amperes(grid: Grid, bus: int) -> float:
    return float(1000 * grid.base_mva / (np.sqrt(3) * base_kilovolts(grid, bus)))


def base_kilovolts(grid: Grid, bus: int) -> float:
    if grid.base_kv is None or not grid.base_kv[bus] > 0:
        raise InputError(f"amperes and volts at bus {grid.buses[bus]} need its base kV, which the case file lacks")
    return float(grid.base_kv[bus])
