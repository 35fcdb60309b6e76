"""What a change with a given course may be: each cause, on each of its elements, with its size integrated out."""

from dataclasses import dataclass, replace
from enum import StrEnum
from itertools import combinations
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import softmax

from monitor.core.arrays import Floats
from monitor.core.signatures import log_total, match
from monitor.water.calibration.priors import LEAK_SHARE
from monitor.water.estimation.course import BEND_RATES, ONSET_RATES, SHRINK_RATE, shown_by
from monitor.water.estimation.effects import Assumption, Effects
from monitor.water.estimation.evidence import Blur, Elements, Evidence, Explanation, log_doubts, principal
from monitor.water.estimation.signatures import Signatures
from monitor.water.hydraulics.network import LinkKind
from monitor.water.twin import noise


class Cause(StrEnum):
    LEAK = "leak"
    INFLOW = "inflow"
    CLOSURE = "closure"
    OPENING = "opening"
    SETTING = "setting_change"
    OFFSET = "offset"
    GAIN = "gain"
    DEMAND = "demand"
    UNKNOWN = "unknown"
    CHANGE = "change"
    """Of a fault that is already believed."""


# How often in a day each begins somewhere in a network: as a step, and as a ramp. A slow change that fits no one cause
# is nearly always several leaks.
RATES = {
    Cause.LEAK: tuple(ONSET_RATES),
    Cause.INFLOW: (3e-3, 1e-4),
    Cause.CLOSURE: (3e-3, 1e-6),
    Cause.OPENING: (3e-3, 1e-6),
    Cause.SETTING: (2e-2, 1e-3),
    Cause.OFFSET: (1e-2, 3e-3),
    Cause.GAIN: (3e-3, 1e-3),
    Cause.DEMAND: (1e-1, 1e-2),
    Cause.UNKNOWN: (1e-2, 1e-5),
}
REPAIR_RATE = 0.025
# Usual sizes: an offset in m and as a share of the network's demand, a gain, and settings in m and as a share.
OFFSET_M = 0.5
OFFSET_SHARE = 0.05
GAIN = 0.1
SETTING_M = 2.0
SETTING_SHARE = 0.1
# This share of all new settings is given to several reducing valves at once: any two among so many, or all.
TOGETHER_SHARE = 0.25
MOST_PAIRED = 20
# A pipe seldom feeds a leak faster than this, in m/s.
USUAL_FEED = 0.5
# A swing of demand beyond what the filter expects is this many deviations of each mode, and lasts about this long.
SWINGS = (1.0, 3.0)
SWING_DAYS = 2.0
# The shares of the two sizes, among steps and among ramps.
SWING_SHARES = ((0.93, 0.07), (0.99, 0.01))
# A history shows only some of the ways in which demand can move, so swings keep this share of the prior's modes.
UNLEARNED = 0.5
# What fits no other cause may be any of these multiples of the sensors' noise.
UNKNOWN_SIZES = (1.0, 4.0, 16.0, 64.0)
# An uncertain direction of a signature is dropped if one deviation of it gives less than this χ².
FAINTEST = 0.2
# A believed fault's size changes a little, by about this share, about this often in a day.
WAVERING = 0.1
WAVERING_RATE = 0.1
# A repair may show that a leak was elsewhere than believed, by this share of its signature.
MISPLACED = 0.3


@dataclass(frozen=True)
class Believed:
    """Another fault, which the change may be a part of."""

    effects: Floats
    """(effects, 1 + doubts): at its peak, and the directions in which those may be one deviation off."""
    running: bool
    growing: bool


class Causes:
    def __init__(self, effects: Effects, signatures: Signatures) -> None:
        self._effects, self.signatures = effects, signatures
        instruments, typical = effects.instruments, signatures.typical
        network, unit, usual = instruments.network, np.eye(effects.size), instruments.usual_demand
        feeds = USUAL_FEED * instruments.hydraulics.head_loss.unit_flows[network.pipes]
        leaks = Elements(network.pipes, signatures.pipes, np.minimum(LEAK_SHARE * usual, feeds), signatures.log_prior)

        gauges = np.flatnonzero(instruments.gauge_sensors >= 0)
        meters = np.arange(len(instruments.head_nodes), instruments.metered)
        offsets = np.where(np.isin(gauges, meters), OFFSET_SHARE * usual, OFFSET_M)
        # A reservoir's head is a setting too, and is named by its first link.
        reservoirs = np.flatnonzero(~instruments.is_tank)
        nodes = network.junctions + reservoirs[:, None]
        outlets = ((network.starts == nodes) | (network.ends == nodes)).argmax(axis=1)
        kinds = network.link_kinds[instruments.devices]
        settings = np.where((kinds >= LinkKind.PRV) & (kinds <= LinkKind.PBV), SETTING_M, SETTING_SHARE)
        heads = -unit[:, effects.offsets.start + instruments.metered + reservoirs]
        shut = np.setdiff1d(np.flatnonzero(typical.solution.statuses == 0), instruments.hydraulics.switches)
        shut = shut[network.closed[shut] != np.isin(shut, typical.baseline.switched)]
        closable, flows = signatures.closable()
        self.elements = {
            Cause.LEAK: leaks,
            Cause.INFLOW: Elements(leaks.numbers, -leaks.columns, leaks.spreads, leaks.log_prior),
            Cause.CLOSURE: Elements.alike(closable, -signatures.dipoles(closable) * np.sign(flows), 5 * np.abs(flows)),
            Cause.OPENING: Elements.alike(shut, signatures.dipoles(shut), np.full(len(shut), 2 * LEAK_SHARE * usual)),
            Cause.SETTING: Elements.alike(
                np.r_[instruments.devices, outlets],
                np.hstack([unit[:, effects.settings], heads]),
                np.r_[settings, np.full(len(outlets), SETTING_M)],
            ).with_groups(_together(np.flatnonzero(kinds == LinkKind.PRV).tolist()), TOGETHER_SHARE),
            Cause.OFFSET: Elements.alike(gauges, unit[:, effects.offsets.start + gauges], offsets),
            Cause.GAIN: Elements.alike(meters, unit[:, effects.gains], np.full(len(meters), GAIN)),
        }
        modes = (typical.baseline.loadings.T @ instruments.patch_demands).T
        together = noise.COMMON_DEMAND * instruments.patch_demands.sum(axis=0)
        unlearned = UNLEARNED * (noise.first_loadings(instruments).T @ instruments.patch_demands).T
        swings = unit[:, effects.field] @ effects.basis.nodes @ np.column_stack([together, modes, unlearned])
        swings = principal(swings)
        noises = np.sqrt(typical.baseline.variances[-instruments.channels :][: instruments.metered])
        anything = np.hstack([unit[:, effects.offsets][:, : instruments.metered] * noises, swings / UNKNOWN_SIZES[2]])
        self._broad = {Cause.DEMAND: (swings, SWINGS), Cause.UNKNOWN: (anything, UNKNOWN_SIZES)}
        self._assumptions: WeakKeyDictionary[Explanation, Assumption] = WeakKeyDictionary()

    def assumption(self, cause: Cause, found: Explanation) -> Assumption:
        """Return what the twin can hold of a fault, for a course of 1."""
        if found not in self._assumptions:
            departure, sizes = self._effects.none, found.probabilities * found.sizes
            if cause in (Cause.LEAK, Cause.INFLOW):
                departure = self.signatures.departure(sizes if cause == Cause.LEAK else -sizes)
            elif cause in (Cause.SETTING, Cause.OFFSET, Cause.GAIN):
                departure = replace(departure, others=self.elements[cause].columns[self._effects.field.stop :] @ sizes)
            self._assumptions[found] = Assumption(departure, self._effects.vector(departure))
        return self._assumptions[found]

    def weigh(
        self, evidence: Evidence, ramp: bool, days: float, believed: list[Believed], held: float
    ) -> dict[Cause, Explanation]:
        """Weigh all causes against no fault."""
        sharp = {cause: evidence.along(self.elements[cause].columns) for cause in self.elements.keys() - {Cause.INFLOW}}
        sharp[Cause.INFLOW] = -sharp[Cause.LEAK][0], sharp[Cause.LEAK][1]
        explanations, blur = {}, self.blur(evidence, sharp[Cause.LEAK], self.elements[Cause.LEAK].log_prior, held)
        for cause, elements in self.elements.items():
            if len(elements.numbers):
                spatial = cause in (Cause.LEAK, Cause.INFLOW, Cause.CLOSURE, Cause.OPENING)
                positive = spatial and cause != Cause.OPENING
                explanations[cause] = (blur if spatial else Blur.none(evidence)).weigh(
                    elements, sharp[cause], positive=positive
                )
        explanations[Cause.LEAK] = _with_sharp(explanations[Cause.LEAK], *sharp[Cause.LEAK])
        for cause, (spread, sizes) in self._broad.items():
            log_odds = evidence.broadly(spread, np.array(sizes))
            log_odds += np.log(SWING_SHARES[ramp] if cause == Cause.DEMAND else 1 / len(sizes))
            explanations[cause] = Explanation(log_total(log_odds), softmax(log_odds), np.array(sizes))
        log_rates = {cause: np.log(rates[ramp] / ONSET_RATES[1 * ramp]) for cause, rates in RATES.items()}
        # Swings of demand are brief. Unlike faults they often rise within hours, which costs them nothing.
        log_rates[Cause.DEMAND] -= np.log((1 + days / SWING_DAYS) * shown_by(days)) if ramp else days / SWING_DAYS
        if believed:
            changes = np.array([_change(evidence, other, ramp, self.signatures.anywhere) for other in believed])
            explanations[Cause.CHANGE], log_rates[Cause.CHANGE] = Explanation.summed(*changes.T[:, None]), 0.0
        return {
            cause: replace(found, log_odds=found.log_odds + log_rates[cause]) for cause, found in explanations.items()
        }

    def as_leak(self, evidence: Evidence, held: float) -> Explanation:
        leaks = self.elements[Cause.LEAK]
        sharp = evidence.along(leaks.columns)
        return _with_sharp(self.blur(evidence, sharp, leaks.log_prior, held).weigh(leaks, sharp, positive=True), *sharp)

    def blur(self, evidence: Evidence, sharp: tuple[Floats, Floats], log_prior: Floats, held: float) -> Blur:
        """Allow for errors in the signatures of the pipes that would fit best if there were none."""
        correlation, energy = sharp
        found = match(correlation, energy, 0.0, self.elements[Cause.LEAK].spreads * 3)
        shares = softmax(found.log_odds / max(found.log_odds.max() / 30, 1) + log_prior)
        flow = float(shares @ np.abs(found.amplitude))
        loudness = float(shares @ (np.abs(found.amplitude) * np.sqrt(energy))) + 1e-9
        return Blur(evidence, *evidence.axes(flow * self.signatures.doubt(shares, flow - held)), loudness)

    def summarise(
        self, cause: Cause, found: Explanation, evidence: Evidence, believed: list[Believed]
    ) -> tuple[Floats, Floats]:
        """Return the mean of the effects, and directions (effects, count) in which they may be one deviation off."""
        if cause not in self.elements:
            spread = (
                believed[found.probabilities.argmax()].effects
                if cause == Cause.CHANGE
                else self._broad[cause][0] * found.size
            )
            directions, strengths = evidence.axes(spread)
            mean = directions @ (evidence.correlation @ directions / (1 + strengths))
            return mean, directions[:, strengths > FAINTEST]
        likely = np.flatnonzero(found.probabilities > 1e-3 * found.probabilities.max())
        shares = found.probabilities[likely] / found.probabilities[likely].sum()
        columns = self.elements[cause].columns[:, likely] * found.sizes[likely]
        mean = columns @ shares
        spread = (columns - mean[:, None]) * np.sqrt(2 * shares)
        if cause in (Cause.LEAK, Cause.INFLOW):
            spread = np.hstack([spread, found.size * self.signatures.doubt(found.probabilities, 0.0)])
        directions, strengths = evidence.axes(principal(spread))
        return mean, directions[:, strengths > FAINTEST]


def _with_sharp(found: Explanation, correlation: Floats, energy: Floats) -> Explanation:
    return replace(found, sharp=np.maximum(correlation, 0) ** 2 / (2 * energy + 1e-12))


def _together(valves: list[int]) -> list[list[int]]:
    pairs = [list(pair) for pair in combinations(valves, 2)] if len(valves) <= MOST_PAIRED else []
    return pairs + [valves] * (len(valves) > 2)


def _change(evidence: Evidence, other: Believed, ramp: bool, anywhere: Floats) -> tuple[float, float]:
    """Weigh a believed fault's wavering, growing, shrinking or ending. Return the log odds, and the share of change."""
    effects, spread = other.effects[:, :1], other.effects[:, 1:]
    sharp, changes = evidence.along(effects), [(WAVERING_RATE / (1 + 9 * ramp), 0.0, WAVERING)]
    if other.running and ramp:
        changes.append((BEND_RATES[1 * other.growing], 0.0, 0.7))
    elif other.running:
        changes += [(SHRINK_RATE, -0.45, 0.22), (REPAIR_RATE, -1.0, 0.15)]
        if spread.size and sharp[0][0] < -sharp[1][0] / 2:
            spread = np.hstack([spread, MISPLACED * np.linalg.norm(effects) / np.linalg.norm(anywhere) * anywhere])
    correlation, energy, alone = Blur(evidence, *evidence.axes(spread)).along(effects, *sharp)
    rates, shares, spreads = np.array(changes).T
    found = match(correlation, energy, shares, spreads)
    log_odds = found.log_odds + alone + np.log(rates / ONSET_RATES[1 * ramp]) + log_doubts(np.hypot(shares, 0.5))
    return log_total(log_odds), float(found.amplitude.flat[log_odds.argmax()])
