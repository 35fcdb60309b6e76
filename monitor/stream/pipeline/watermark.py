"""A network's time and pace, by majority of its sensors, so that a few wrong clocks move neither."""

from dataclasses import dataclass

import numpy as np

from monitor.core.arrays import Ints
from monitor.core.clock import Micros

# A sensor loses its vote once the others have spoken this many times the number of sensors.
ROUNDS_OF_SILENCE = 4
# Counting at every reading would make a round of readings cost the square of the number of sensors.
COUNTS_PER_ROUND = 8


@dataclass
class Election:
    votes: Ints
    """The time in each sensor's last message."""
    intervals: Ints
    """Between its last two."""
    turns: Ints
    """What `ballots` was at its last."""
    ballots: int = 0
    counted: int = 0
    unanimous_vote: Micros = 0
    unanimous_turn: int = 0
    clock: Micros = 0
    """The time that most sensors have reached. It goes back when they do."""
    step: Micros = 0
    """The usual interval between a sensor's messages; 0 until it is known."""

    @classmethod
    def among(cls, sensors: int) -> "Election":
        votes, intervals, turns = np.zeros((3, sensors), np.int64)
        return cls(votes, intervals, turns)

    def vote_all(self, time: Micros, interval: Micros) -> None:
        self.counted = self.unanimous_turn = self.ballots = self.ballots + len(self.votes)
        self.clock = self.unanimous_vote = time
        self._learn_step(interval)

    def vote(self, sensors: list[int], time: Micros) -> None:
        self.ballots += len(sensors)
        for sensor in sensors:
            if (before := int(self.votes[sensor])) and before != time:
                self.intervals[sensor] = abs(time - before)
            self.votes[sensor], self.turns[sensor] = time, self.ballots
        if COUNTS_PER_ROUND * (self.ballots - self.counted) >= len(self.votes):
            self._count()

    def _count(self) -> None:
        self.counted = self.ballots
        voting = np.maximum(self.turns, self.unanimous_turn) >= self.ballots - ROUNDS_OF_SILENCE * len(self.votes)
        spoke_alone = self.turns > self.unanimous_turn
        self.clock = _lower_median(np.where(spoke_alone, self.votes, self.unanimous_vote)[voting])
        if len(intervals := self.intervals[voting & spoke_alone & (self.intervals > 0)]):
            self._learn_step(_lower_median(intervals))

    def _learn_step(self, interval: Micros) -> None:
        """Follow a change of rate within a few messages, but let no single gap stretch the step far."""
        if interval > 0:
            self.step = self.step + (min(interval, 4 * self.step) - self.step) // 4 if self.step else interval


def _lower_median(values: Ints) -> int:
    middle = (len(values) - 1) // 2
    return int(np.partition(values, middle)[middle])
