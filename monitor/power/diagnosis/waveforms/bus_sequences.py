"""What may happen in an episode that opens no branch: a step at a bus, a passing fault, a tap change or a transfer."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.power.diagnosis.likelihood import Cause
from monitor.power.diagnosis.priors import FAULT_SHARE, GENERATOR_SHARE, LOAD_SHARE, load_sizes
from monitor.power.diagnosis.transfers import Transfers
from monitor.power.diagnosis.waveforms.sequences import (
    FAULT_DEPTHS,
    SIZE_SPREAD,
    STAYS,
    Sequences,
    Sized,
    Term,
    Timeline,
    fault_terms,
)
from monitor.power.diagnosis.waveforms.transients import Transient
from monitor.power.physics.dynamics import Dynamics
from monitor.power.physics.grid import Complexes

TAP_STEP, TAP_SHARE = 0.0125, 0.1  # of a ratio, and of all sudden changes
BARE_BUS_WEIGHT = 0.1  # of a step at a bus where the case has no load, against one where it has


def bus_sequences(dynamics: Dynamics, timeline: Timeline, area: Ints, transformers: Ints) -> Iterator[Sequences]:
    """Yield the events at the buses of an `area` and at these transformers. Each explains one transient."""
    others = (len(timeline.transients) - 1) * np.log(STAYS)
    for transient in timeline.transients:
        alone = list(_at_buses(dynamics, timeline, transient, area))
        if len(transformers):
            alone.append(_taps(dynamics, transformers, timeline.step(transient.middle)))
        explains = tuple(each is transient for each in timeline.transients)
        yield from (replace(each, log_priors=each.log_priors + others, explains=explains) for each in alone)


def transfer_sequences(dynamics: Dynamics, timeline: Timeline, transient: Transient, kind: Transfers) -> Sequences:
    """Return these transfers as the cause of one transient."""
    ports, currents = transfer_currents(dynamics, kind)
    step, blip = timeline.step(transient.middle), timeline.blip(transient.middle)
    reactive = (Term(step, 1j * currents * end, kind.reactive) for end in np.eye(2))
    terms = Term(step, currents, SIZE_SPREAD, 1.0), *reactive, Term(blip, currents, 1.0)
    return Sequences(
        kind.cause,
        [tuple(ends) for ends in np.sort(kind.ends).tolist()],
        ports,
        np.full(len(ports), kind.log_prior - np.log(2) + (len(timeline.transients) - 1) * np.log(STAYS)),
        sized=(Sized(terms, 1e-3 * kind.largest, 3 * kind.largest, signed=True),),
        explains=tuple(each is transient for each in timeline.transients),
        largest=kind.largest,
    )


def transfer_currents(dynamics: Dynamics, kind: Transfers) -> tuple[Ints, Complexes]:
    """Return the ports of transfers within the region, and the currents into them for a size of 1 pu."""
    ports = dynamics.region.searchsorted(kind.ends)
    return ports, np.conj(kind.powers / dynamics.voltage[ports])


def _at_buses(dynamics: Dynamics, timeline: Timeline, transient: Transient, area: Ints) -> Iterator[Sequences]:
    """Yield a step of load, one of generation, one of reactive power, and a fault after which nothing is open."""
    grid = dynamics.grid
    live = grid.islands() >= 0
    places = np.flatnonzero(live[dynamics.region] & np.isin(dynamics.region, area))
    buses, ports = dynamics.region[places], np.column_stack([places, places])
    elements: list[tuple[int, ...]] = [(bus,) for bus in buses.tolist()]
    unit = np.outer(1 / dynamics.voltage[places].conj(), [1, 0])
    step, blip = timeline.step(transient.middle), timeline.blip(transient.middle)
    loaded = np.where(grid.load.real != 0, 1, BARE_BUS_WEIGHT) * live
    loads, usual = load_sizes(grid)
    machines = (grid.rating > 0) + 1e-12
    for cause, chances, largest, lead, other in (
        (Cause.LOAD, LOAD_SHARE * loaded / loaded.sum(), loads, unit, 0.35),
        (Cause.GENERATOR, GENERATOR_SHARE * machines / machines.sum(), 2 * grid.rating + 1e-9, unit, 0.5),
        (Cause.LOAD, LOAD_SHARE / 2 * live / live.sum(), np.full(len(live), usual), -1j * unit, 0.03),
    ):
        terms = Term(step, lead, SIZE_SPREAD, 1.0), Term(step, 1j * lead, other), Term(blip, lead, 1.0)
        sized = Sized(terms, 1e-3 * largest[buses], 3 * largest[buses], signed=True)
        log_priors = np.log(chances[buses] / 2)
        yield Sequences(cause, elements, ports, log_priors, sized=(sized,), largest=largest[buses])
    drawn = np.outer(-dynamics.voltage[places] / dynamics.impedance[places, places], [1, 0])
    log_priors = np.full(len(places), np.log(FAULT_SHARE / 3 / live.sum()))
    fault = Sized(tuple(fault_terms(timeline, transient.start, transient.end, drawn)), *FAULT_DEPTHS)
    yield Sequences(Cause.FAULT, elements, ports, log_priors, sized=(fault,), faulted=True)


def _taps(dynamics: Dynamics, branches: Ints, step: Floats) -> Sequences:
    grid, ports = dynamics.grid, dynamics.ports(branches)
    change = grid.admittance[branches] * np.array([[2, 1], [1, 0]])
    term = Term(step, (change @ grid.voltage[grid.ends[branches], None])[..., 0], TAP_STEP)
    log_priors = np.full(len(branches), np.log(TAP_SHARE / np.count_nonzero(grid.transformer)))
    return Sequences(Cause.TAP, [(branch,) for branch in branches.tolist()], ports, log_priors, terms=(term,))
