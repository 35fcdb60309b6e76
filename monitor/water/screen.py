"""A cheap look at the slots since the filter's last step, which says when another is due and where a change began."""

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.belief import Layout

# Pipes whose signatures are this alike, as a cosine, are screened as one.
ALIKE = 0.97
MOST_PIPES = 80
# A change must last this many slots, and none counts as more than this many deviations, so a spike is not enough.
LEAST_SLOTS = 3
LARGEST_SCORE = 4.5
# The χ² at which the filter is asked. What the filter is unsure of reaches it a few times a month.
WORTH_ASKING = 48.0
# An onset is sought in the latest tick, and in so many slots before it.
SEARCHED_AGAIN = 24


class Screen:
    def __init__(self, pipes: Floats, layout: Layout) -> None:
        self._layout = layout
        directions = pipes / np.maximum(np.linalg.norm(pipes, axis=0), 1e-12)
        chosen: list[int] = []
        likeness = np.where(directions.any(axis=0), -1.0, 1.0)
        while not chosen or (likeness.min() < ALIKE and len(chosen) < MOST_PIPES):
            chosen.append(int(likeness.argmin()))
            likeness = np.maximum(likeness, directions[:, chosen[-1]] @ directions)
        self.pipes = directions[:, chosen]

    def probes(self, design: Floats) -> Floats:
        """Return the whitened signatures that are screened at an anchor: typical leaks, and each gauge's offset."""
        return np.hstack([design[:, self._layout.field] @ self.pipes, design[:, self._layout.offsets]])

    @staticmethod
    def terms(white: Floats, per_scale: Floats, probes: Floats) -> Floats:
        """Return each slot's terms (slots, 3, probes + 1) of the sums; the last column is for the scale of demand."""
        terms = np.empty((len(white), 3, probes.shape[1] + 1), np.float32)
        terms[:, 0, :-1], terms[:, 0, -1] = white @ probes, (white * per_scale).sum(axis=1)
        terms[:, 1, :-1], terms[:, 1, -1] = (probes**2).sum(axis=0), (per_scale**2).sum(axis=1)
        terms[:, 2, :-1], terms[:, 2, -1] = per_scale @ probes, 0
        limits = LARGEST_SCORE * np.sqrt(terms[:, 1])
        terms[:, 0] = np.minimum(np.maximum(terms[:, 0], -limits), limits)
        return terms

    @staticmethod
    def onset(ticks: list[Floats], scale_variance: float, inflation: float) -> int | None:
        """Return the slot at which a step most likely began, if there seems to be one."""
        terms = np.concatenate([*(tick[-SEARCHED_AGAIN:] for tick in ticks[-2:-1]), ticks[-1]])
        sums = np.cumsum(terms[::-1], axis=0)[LEAST_SLOTS - 1 :]
        if not len(sums):
            return None
        correlation, energy, overlap = sums[:, 0], sums[:, 1], sums[:, 2]
        shared = overlap / (energy[:, -1:] + 1 / scale_variance)
        scores = ((correlation - shared * correlation[:, -1:]) ** 2 / (energy - shared * overlap + 1e-12))[:, :-1].max(
            axis=1
        )
        return (
            sum(map(len, ticks)) - LEAST_SLOTS - int(scores.argmax())
            if scores.max() > WORTH_ASKING * inflation
            else None
        )
