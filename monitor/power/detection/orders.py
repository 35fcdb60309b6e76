"""Switchings that an operator announces.

A breaker seldom moves at the very second of its order. So an order makes that switching the expected one, and the
model follows when the PMUs show it, or after a while if they can't tell.
"""

import numpy as np

from monitor.core.clock import MINUTE, Micros
from monitor.power.detection import episodes
from monitor.power.detection.ledger import Order
from monitor.power.detection.watch import Watch
from monitor.power.diagnosis.topology import wrong_states
from monitor.power.physics import flow

PATIENCE = 15 * MINUTE  # after which an order counts as carried out, unless the angles contradict it
CONTRADICTED, SHOWN = 0.01, 0.99  # probabilities that the branch is in the ordered state
SAME_OUTAGE = 0.2  # an outage that gives the branch this probability is taken for its switching


def order(watch: Watch, branch: int, closed: bool, time: Micros) -> bool:
    """Return whether the branch was meant to be closed until now. One that has tripped was."""
    ledger, name = watch.memory.ledger, watch.case.branches[branch]
    earlier = ledger.orders.pop(branch, None)
    was_closed = earlier.closed if earlier else bool(ledger.closed[branch]) or branch in ledger.outages
    for tripped, subject in () if closed else list(ledger.outages.items()):
        candidates = watch.book.anomalies[subject].finding.candidates
        alike = ledger.closed[branch] and any(c.element == name and c.probability >= SAME_OUTAGE for c in candidates)
        if tripped == branch or alike:
            watch.book.clear(time, ledger.outages.pop(tripped), "switching")
            ledger.closed[tripped] = True
            set_state(watch, branch, closed)
            break
    if ledger.closed[branch] != closed:
        ledger.orders[branch] = Order(closed, time)
        if not (watch.memory.episode or watch.memory.jump or watch.memory.post_event):
            follow(watch, time)
    return was_closed


def follow(watch: Watch, now: Micros) -> None:
    """Carry out the orders that the latest level shows, or that are old and not contradicted."""
    ledger = watch.memory.ledger
    for branch, given in sorted(ledger.orders.items()):
        angles = np.where(watch.believed >= 0, watch.memory.learned.baseline, np.nan)
        grid = flow.switched(watch.case, ledger.closed)
        verdict = wrong_states(grid, watch.buses, angles, watch.currents(), (branch,))
        chance = verdict.corridor(grid, branch) if verdict.explanations else 0.5
        if chance >= (SHOWN if now < given.time + PATIENCE else CONTRADICTED):
            del ledger.orders[branch]
            if branch in ledger.outages:
                watch.book.clear(now, ledger.outages.pop(branch), "switching")
            set_state(watch, branch, given.closed)


def set_state(watch: Watch, branch: int, closed: bool) -> None:
    """Change the topology on an operator's word. What was being decided under the old one is dropped."""
    episodes.end(watch)
    watch.memory.ledger.closed[branch] = closed
    if watch.memory.post_event:
        watch.memory.post_event.comparable = False
    watch.refresh()
