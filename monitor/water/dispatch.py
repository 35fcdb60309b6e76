"""Where to send a crew, and when that is worth it."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.clock import DAY, Micros
from monitor.water.evidence import Signatures
from monitor.water.ledger import Leak

# Pipes with this share of the best probability are as good as tied with it. So many of them at most are compared.
TIED_SHARE = 0.5
MOST_TIED = 24
# Between pipes whose surroundings are about as likely, a pipe's own probability decides. The best's counts this much.
OWN_WEIGHT = 0.02
# A crew is worth sending at this chance of finding the leak. As waiting stops paying, a smaller chance will do.
FIRST_CHANCE = 0.9
LAST_CHANCE = 0.5
# It stops paying after this long, or when the water lost costs about ten call-outs at BattLeDIM's prices.
PATIENCE = 35 * DAY
PATIENCE_M3 = 6000.0


def lead(probabilities: Floats, signatures: Signatures) -> tuple[int, Floats]:
    """Break the tie among the likeliest pipes in favour of the one from which a crew is likeliest to find the leak.

    Return it, and the probabilities with its own averaged with those that would still be above it.
    """
    order = np.argsort(-np.round(probabilities, 4), kind="stable")[:MOST_TIED]
    shares = probabilities[order] / probabilities[order[0]]
    tied = order[shares >= TIED_SHARE]
    chances = np.array([probabilities[signatures.neighbours(pipe)].sum() for pipe in tied.tolist()])
    place = int(np.round(chances + OWN_WEIGHT * shares[: len(tied)], 4).argmax())
    pooled, levelled = [int(tied[place])], probabilities.copy()
    for pipe in tied[:place].tolist():
        if probabilities[pipe] > probabilities[pooled].mean():
            pooled.append(pipe)
    levelled[pooled] = probabilities[pooled].mean()
    return pooled[0], levelled


def dispatch(leak: Leak, probabilities: Floats, signatures: Signatures, now: Micros, *, lasting: bool) -> None:
    """Rank the leak's pipes, and decide whether it is located."""
    leak.first, leak.probabilities = lead(probabilities, signatures)
    reached = signatures.neighbours(leak.first)
    leak.chance = float(probabilities[reached].sum())
    if leak.sent_to is not None:
        searched = signatures.neighbours(leak.sent_to)
        if leak.first in searched:
            leak.located = True
            return
        reached = np.setdiff1d(reached, searched)  # a second crew adds only what the first can't reach
    impatience = min(max((now - leak.found) / PATIENCE, leak.volume / PATIENCE_M3), 1)
    needed = FIRST_CHANCE + (LAST_CHANCE - FIRST_CHANCE) * impatience
    leak.located = bool(leak.confirmed and lasting and probabilities[reached].sum() >= needed)
    leak.sent_to = leak.first if leak.located else leak.sent_to
