"""Finding PMUs whose clock jumps, or is wrong by whole seconds, as after a missed leap second.

One that is wrong by seconds shows the grid's wandering frequency later or sooner than its neighbours do.
"""

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.physics.ambient import LoadShape, medians
from monitor.power.physics.angles import wrap

LONGEST_DELAY = 2  # s, either way
LEAST_SECONDS = 15
BETTER = 0.5  # another delay is taken if it leaves less than this share of the present one's misfit
OTHERS_SHARE = 0.03  # the other channels may move against each other by this share of a clock's jump
REGULARITY = 0.1  # of the median variance of the load shape, added to all of them


def lone_jump(change: Floats) -> Mask:
    """Mark the few angles that moved, if they moved alike and the others not at all. A real event spreads further."""
    moved = wrap(change - np.median(change))
    largest = moved[np.abs(moved).argmax()]
    jumped = np.abs(moved - largest) < 3 * OTHERS_SHARE * abs(largest)
    return np.asarray(
        jumped & (3 * jumped.sum() <= len(moved) and np.ptp(moved[~jumped]) < OTHERS_SHARE * abs(largest))
    )


def delays_of(angles: Floats, rate: int, shape: LoadShape, known: Ints) -> Ints:
    """Return each channel's delay in seconds. `angles` are (samples, channels), at `rate` a second."""
    delays, reach = known.copy(), LONGEST_DELAY * rate
    if len(angles) < LEAST_SECONDS * rate:
        return delays
    turns = wrap(angles[rate // 2 :] - angles[: -(rate // 2)])
    turns = wrap(turns - medians(turns))
    rows = np.arange(reach, len(turns) - reach, rate // 4)
    lagged = np.array([turns[rows + lag * rate] for lag in range(-LONGEST_DELAY, LONGEST_DELAY + 1)])
    weights = 1 / (shape.variances + REGULARITY * np.median(shape.variances) + 1e-30)
    weights[0] = 0  # the common angle
    channels = np.arange(len(known))
    for _ in range(len(known) // 4):  # most channels must be right, to judge the others by
        aligned = lagged[delays + LONGEST_DELAY, :, channels].T
        aligned = np.where(np.isnan(aligned), medians(aligned.T)[:, None], aligned)
        # What the other channels imply for each, if loads wander independently.
        implied = aligned - (aligned @ shape.vectors * weights) @ shape.vectors.T / (shape.vectors**2 @ weights)
        misfits = np.nan_to_num(np.array([medians(np.abs(each - implied)) for each in lagged]), nan=1.0) + 1e-9
        gains = misfits.min(axis=0) / misfits[delays + LONGEST_DELAY, channels]
        if gains[worst := gains.argmin()] > BETTER:
            break
        delays[worst] = misfits[:, worst].argmin() - LONGEST_DELAY
    return delays
