"""From MATPOWER's tables, which every file format is converted to, to a checked and solved `Grid`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from monitor.core.arrays import Floats, Ints, Mask
from monitor.core.errors import InputError
from monitor.power.physics import flow
from monitor.power.physics.grid import Complexes, Grid

BUS_I, BUS_TYPE, PD, QD, GS, BS, _, VM, VA, BASE_KV = range(10)
GEN_BUS, PG, QG, _, _, VG, MBASE, GEN_STATUS, PMAX = range(9)
F_BUS, T_BUS, BR_R, BR_X, BR_B, _, _, _, TAP, SHIFT, BR_STATUS = range(11)
_PQ, _PV, _REFERENCE, _ISOLATED = 1, 2, 3, 4
_USED = {
    "bus": {"number": BUS_I, "type": BUS_TYPE, "Pd": PD, "Qd": QD, "Gs": GS, "Bs": BS},
    "gen": {"bus": GEN_BUS, "Pg": PG, "Qg": QG, "Vg": VG, "status": GEN_STATUS},
    "branch": {"from bus": F_BUS, "to bus": T_BUS, "r": BR_R, "x": BR_X, "b": BR_B}
    | {"ratio": TAP, "angle": SHIFT, "status": BR_STATUS},
}
WIDTHS = {"bus": VA + 1, "gen": PMAX + 1, "branch": BR_STATUS + 1}
DC_WIDTH = 7  # the columns of a dcline up to its reactive powers

MOST_BUSES = 100_000
VECTOR_GROUP = 30.0  # degrees: a shift that is a multiple of this comes from a transformer's windings, and is fixed
COUPLER_REACTANCE = 1e-5  # pu, for a branch that has no impedance
RATING_PER_MW = 1.2  # a machine's MVA over the most MW that it gives
PLACEHOLDER_LIMIT = 9000.0  # MW: files write 9999 and the like for "no limit"
PLACEHOLDERS = (9900.0, 9999.0, 99999.0)  # MVA


@dataclass(frozen=True)
class CaseTables:
    base_mva: float
    bus: Floats
    gen: Floats
    branch: Floats
    names: tuple[str, ...] | None = None
    """Of the buses; by default their numbers."""
    positions: Floats | None = None
    admittance: Complexes | None = None
    """As in `Grid`, for branches that the table's columns can't describe, such as those with a conductance."""
    dc_links: Sequence[Sequence[float]] = ()
    phase_shifters: Sequence[Sequence[float]] = ()
    """Each as the numbers of its two buses. A shifter that is off its neutral tap need not be listed."""

    def with_dc_lines(self, table: Floats, source: str) -> "CaseTables":
        """Take MATPOWER's dcline table, and add each line's power to the loads at its ends."""
        bus, links = self.bus.copy(), list(self.dc_links)
        for start, end, status, sent, received, *reactive in table[:, :DC_WIDTH]:
            if strays := [number for number in (start, end) if number not in bus[:, BUS_I]]:
                raise InputError(f"{source} has a dcline at bus {strays[0]:.15g}, and no such bus")
            if status > 0:
                bus[np.ix_(bus[:, BUS_I] == start, [PD, QD])] += sent, -reactive[0]
                bus[np.ix_(bus[:, BUS_I] == end, [PD, QD])] -= received, reactive[1]
                links.append((start, end))
        return replace(self, bus=bus, dc_links=links)


def build_grid(case: CaseTables, source: str) -> Grid:
    if faults := list(_faults(case)):
        raise InputError(f"{source} is not a usable grid", faults)
    bus, count = case.bus, len(case.bus)
    names = case.names or tuple(str(int(number)) for number in bus[:, BUS_I])
    in_service = bus[:, BUS_TYPE] != _ISOLATED
    ends = _rows(case, case.branch[:, [F_BUS, T_BUS]])
    gen = case.gen[(case.gen[:, GEN_STATUS] > 0) & in_service[_rows(case, case.gen[:, GEN_BUS])]]
    at = _rows(case, gen[:, GEN_BUS])
    rating = np.bincount(at, _ratings(gen, case.base_mva), count) / case.base_mva
    regulated = (rating > 0) & (bus[:, BUS_TYPE] != _PQ)
    magnitude = np.where(bus[:, VM] > 0, bus[:, VM], 1.0)
    magnitude[at] = np.where(regulated[at], gen[:, VG], magnitude[at])

    def per_unit(active: ArrayLike, reactive: ArrayLike) -> Complexes:
        return np.asarray(np.add(active, np.multiply(1j, reactive)) / case.base_mva, complex)

    grid = Grid(
        base_mva=float(case.base_mva),
        buses=names,
        positions=np.full((count, 2), np.nan) if case.positions is None else case.positions,
        voltage=magnitude * np.exp(1j * np.radians(np.nan_to_num(bus[:, VA]))),
        load=per_unit(bus[:, PD], bus[:, QD]),
        generation=per_unit(np.bincount(at, gen[:, PG], count), np.bincount(at, gen[:, QG], count)),
        shunt=per_unit(bus[:, GS], bus[:, BS]),
        rating=rating,
        regulated=regulated,
        branches=_branch_names(names, ends),
        ends=ends,
        admittance=_admittance(case.branch) if case.admittance is None else case.admittance,
        closed=(case.branch[:, BR_STATUS] > 0) & in_service[ends].all(axis=1),
        transformer=~np.isin(case.branch[:, TAP], (0, 1)) | (case.branch[:, SHIFT] != 0),
        dc_links=np.unique(np.sort(_rows(case, np.reshape(case.dc_links, (-1, 2)))), axis=0),
        phase_shifters=_phase_shifters(case),
    )
    if bus.shape[1] > BASE_KV:
        steps = bus[ends[:, 0], BASE_KV] != bus[ends[:, 1], BASE_KV]
        grid = replace(grid, transformer=grid.transformer | steps, base_kv=bus[:, BASE_KV].copy())
    if not (grid.closed & (grid.islands()[ends[:, 0]] >= 0)).any():
        raise InputError(f"{source} has no branch in service that a generator in service feeds")
    return _solved(grid, (bus[:, BUS_TYPE] == _REFERENCE) & (rating > 0), source)


def _solved(grid: Grid, slack: Mask, source: str) -> Grid:
    islands = grid.islands()
    has_slack, has_regulator = (np.isin(islands, islands[marked]) for marked in (slack, grid.regulated))
    grid = replace(grid, regulated=grid.regulated | ((grid.rating > 0) & ~has_regulator))
    slack = slack & (islands >= 0)
    # A dispatch that leaves too much to the slack bus, as in cases made for optimisation, is shared out instead.
    for shares, held in ((np.where(has_slack, slack, grid.rating), slack), (grid.rating, None)):
        solutions = [flow.solve(start, shares, held) for start in (grid, flow.flat_start(grid, slack))]
        # Of two solutions, a grid runs at the one with the higher voltages.
        if solved := max(filter(None, solutions), key=lambda each: np.abs(each.voltage).mean().round(4), default=None):
            needed = RATING_PER_MW * np.abs(solved.generation) * (grid.rating > 0)
            return replace(solved, rating=np.maximum(grid.rating, needed))
    raise InputError(
        f"the power flow of {source} has no solution with voltages of {flow.PLAUSIBLE[0]} to {flow.PLAUSIBLE[1]} pu; "
        "check that loads are in MW and impedances in per unit"
    )


def _ratings(gen: Floats, base_mva: float) -> Floats:
    """Estimate each machine's MVA. Most files repeat the system's base as the machine's, which says nothing."""
    limit = np.where(np.abs(gen[:, PMAX]) < PLACEHOLDER_LIMIT, gen[:, PMAX], 0)
    base = gen[:, MBASE]
    # An equivalent of a neighbouring system may be far larger than any one machine.
    stated = np.where((base != base_mva) & ~np.isin(base, PLACEHOLDERS) & (base < PLACEHOLDERS[-1]), base, 0)
    needed = np.maximum(limit, np.hypot(gen[:, PG], gen[:, QG]))
    rating = np.where(stated >= needed, stated, RATING_PER_MW * needed)
    known = rating[rating > 0]
    return np.maximum(rating, np.median(known) / 10 if len(known) else base_mva)


def _admittance(branch: Floats) -> Complexes:
    impedance = branch[:, BR_R] + 1j * branch[:, BR_X]
    series = 1 / np.where(impedance == 0, 1j * COUPLER_REACTANCE, impedance)
    tap = np.where(branch[:, TAP] == 0, 1, branch[:, TAP]) * np.exp(1j * np.radians(branch[:, SHIFT]))
    own = series + 0.5j * branch[:, BR_B]
    return np.array([[own / np.abs(tap) ** 2, -series / tap.conj()], [-series / tap, own]]).transpose(2, 0, 1).copy()


def _phase_shifters(case: CaseTables) -> Ints:
    listed = set(map(frozenset, case.phase_shifters))
    named = [frozenset(ends) in listed for ends in case.branch[:, [F_BUS, T_BUS]].tolist()]
    return np.flatnonzero((case.branch[:, SHIFT].round(3) % VECTOR_GROUP != 0) | named)


def _branch_names(buses: tuple[str, ...], ends: Ints) -> tuple[str, ...]:
    seen: Counter[str] = Counter()
    names = []
    for start, end in ends.tolist():
        name, reverse = f"{buses[start]}-{buses[end]}", f"{buses[end]}-{buses[start]}"
        seen.update({name, reverse})
        names.append(name if seen[name] == 1 else f"{name}#{seen[name]}")
    return tuple(names)


def _rows(case: CaseTables, numbers: Floats) -> Ints:
    order = np.argsort(case.bus[:, BUS_I])
    return np.asarray(order[np.searchsorted(case.bus[order, BUS_I], numbers)], dtype=np.int64)


def _faults(case: CaseTables) -> Iterator[str]:
    if not 0 < case.base_mva < np.inf:
        yield f"baseMVA is {case.base_mva:g}, and must be above 0"
    if len(case.bus) > MOST_BUSES:
        yield f"it has {len(case.bus)} buses, and the limit is {MOST_BUSES}"
        return
    tables = {"bus": case.bus, "gen": case.gen, "branch": case.branch}
    for name, table in tables.items():
        if not len(table):
            yield f"the {name} table is empty"
        for field, column in _USED[name].items():
            for row in np.flatnonzero(~np.isfinite(table[:, column])):
                yield f"{name} row {row + 1}: {field} is {table[row, column]}"
    numbers, types = case.bus[:, BUS_I], case.bus[:, BUS_TYPE]
    for number, count in Counter(numbers.tolist()).items():
        if count > 1:
            yield f"bus {number:.15g} is listed {count} times"
        if number % 1 > 0:
            yield f"bus number {number:g} is not a whole number"
    for row in np.flatnonzero(np.isfinite(types) & ~np.isin(types, (_PQ, _PV, _REFERENCE, _ISOLATED))):
        yield f"bus {numbers[row]:.15g}: type {types[row]:g} is none of 1, 2, 3 and 4"
    for name, column in (("gen", GEN_BUS), ("branch", F_BUS), ("branch", T_BUS)):
        named = tables[name][:, column]
        for row in np.flatnonzero(np.isfinite(named) & ~np.isin(named, numbers)):
            yield f"{name} row {row + 1}: there is no bus {named[row]:.15g}"
    for row in np.flatnonzero(case.branch[:, F_BUS] == case.branch[:, T_BUS]):
        yield f"branch row {row + 1}: both ends are on the same bus"
    for row in np.flatnonzero((case.gen[:, VG] <= 0) & (case.gen[:, GEN_STATUS] > 0)):
        yield f"gen row {row + 1}: Vg is {case.gen[row, VG]:g}, and must be above 0"
