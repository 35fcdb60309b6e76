"""Tidy readings as a utility's loggers, links and clocks would deliver them, seeded."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.clock import DAY, HOUR, MINUTE, SECOND
from monitor.core.telemetry.readings import Readings
from monitor.stream.wire import encode_frames
from monitor.stream.wire.messages import Message
from tests.stream.toy import START, Toy
from tests.stream.traffic import reading

STEP = 15 * MINUTE
CLOCK_ERRORS = (11 * MINUTE, HOUR, 5 * HOUR, 30 * DAY, 9000 * DAY, -30 * DAY, -7168 * DAY)
UNIT_FACTORS = (9.807, 0.09807, 1.422, 3.281)
# One trouble begins this often, and is over within half of it.
ROUND = 8 * DAY


def town(name="town", sensors=8):
    return Toy(name, "water", sensors, 40.95, late=True)


def pressures(model, frames, seed=0, step=STEP):
    """One value in twenty is above the model's limit."""
    values = np.random.default_rng(seed).uniform(40, 41, (frames, model.sensors))
    return Readings(START + step * np.arange(frames), values)


@dataclass
class Delivery:
    """What is sent for each value, and when the broker gets it."""

    readings: Readings
    stamps: np.ndarray
    values: np.ndarray
    arrivals: np.ndarray
    spoiled: np.ndarray
    """The values that may be lost, because their stamp or their unit is wrong."""
    troubles: list = field(default_factory=list)
    faults: set = field(default_factory=set)
    """The sensor faults that may be raised, as (column, fault)."""

    @classmethod
    def live(cls, readings, latency=SECOND):
        stamps = np.repeat(readings.times[:, None], readings.values.shape[1], axis=1)
        return cls(readings, stamps, readings.values.copy(), stamps + latency, np.zeros(stamps.shape, bool))

    def during(self, start, length, columns):
        times = self.readings.times
        return np.ix_((start <= times) & (times < start + length), columns)

    def upload_daily(self, column, time_of_day):
        self.arrivals[:, column] = -((time_of_day - self.arrivals[:, column]) // DAY) * DAY + time_of_day

    def cut_link(self, start, length, columns):
        """When the link is back, each sensor sends its backlog in turn."""
        self.troubles.append(("link", start, length, columns))
        for turn, column in enumerate(columns):
            arrivals = self.arrivals[:, column]
            arrivals[(start <= arrivals) & (arrivals < start + length + turn * MINUTE)] = start + length + turn * MINUTE
        self.faults |= {(column, "silent") for column in range(self.values.shape[1])} if length > 6 * HOUR else set()

    def shift_clock(self, start, length, columns, error):
        self.troubles.append(("clock", start, length, columns, error))
        self.stamps[self.during(start, length, columns)] += error
        self.spoiled[self.during(start, length, columns)] = True
        self.faults |= {(column, "clock") for column in columns}

    def change_unit(self, start, length, columns, factor):
        self.troubles.append(("unit", start, length, columns, factor))
        self.values[self.during(start, length, columns)] *= factor
        self.spoiled[self.during(start, length, columns)] = True
        self.faults |= {(column, "unit") for column in columns}

    def messages(self, site, form="single"):
        """`form` is a value a message, all that a sensor sends at once, or all the sensors of one stamp."""
        groups, names = {}, site.names()
        for frame, column in np.argwhere(np.isfinite(self.values)).tolist():
            key = {"single": (column, frame), "upload": (column,), "frame": (int(self.stamps[frame, column]),)}[form]
            groups.setdefault((int(self.arrivals[frame, column]), key), []).append((frame, column))
        messages = []
        for offset, ((arrival, _), cells) in enumerate(sorted(groups.items())):
            frames, columns = np.transpose(cells)
            stamps, values = self.stamps[frames, columns], self.values[frames, columns]
            if form == "upload":
                (value,) = encode_frames([names[columns[0]]], Readings(stamps, values[:, None]), len(stamps))
            else:
                value = reading(stamps[0], **{names[column]: v for column, v in zip(columns, values, strict=True)})
            messages.append(Message("readings", 0, offset, arrival // 1000, site.name.encode(), value))
        return messages


def rough_delivery(model, days, seed):
    """Some sensors are live and the others upload daily. Delays, backlogs, clocks and units trouble them in turn."""
    random, everyone = np.random.default_rng(seed), list(range(model.sensors))
    delivery = Delivery.live(pressures(model, days * DAY // STEP, seed))
    jitter = random.choice([SECOND, MINUTE, 20 * MINUTE])
    delivery.arrivals += random.integers(0, jitter, delivery.arrivals.shape)
    # Nothing can tell a clock's error from delays that vary by more.
    errors = [error for error in CLOCK_ERRORS if abs(error) > jitter]
    live = sorted(random.permutation(everyone)[: random.integers(3, model.sensors + 1)].tolist())
    for column in set(everyone) - set(live):
        delivery.upload_daily(column, random.integers(DAY))
    for start in range(START + 2 * DAY, START + days * DAY - ROUND + DAY, ROUND):
        when = start + random.integers(DAY), random.integers(2 * HOUR, 3 * DAY)
        some = sorted(random.permutation(live)[: random.choice([1, 2, len(live)])].tolist())
        match random.integers(4):
            case 0:
                delivery.cut_link(*when, random.permutation(everyone).tolist())
            case 1:
                delivery.cut_link(*when, some)
            case 2:
                delivery.shift_clock(*when, some, random.choice(errors))
            case 3:
                delivery.change_unit(*when, everyone if random.random() < 0.5 else some, random.choice(UNIT_FACTORS))
    return delivery


def spikes(events):
    return {event.finding.candidates[0].element for event in events if event.label == "leak.raised"}


def faults(events):
    raised = [event.finding for event in events if event.label == "sensor_fault.raised"]
    return [(int(finding.candidates[0].element[1:]), finding.evidence["fault"]) for finding in raised]


def check_against_tidy_replay(model, delivery, events, until):
    """Every sound value that arrived before a time was used at its own time, and nothing else was."""
    readings = delivery.readings
    sound = np.where(delivery.spoiled | (delivery.arrivals >= until), np.nan, readings.values)
    lost = spikes(model.detector().update(Readings(readings.times, sound))) - spikes(events)
    misplaced = spikes(events) - spikes(model.detector().update(readings))
    blamed = set(faults(events)) - delivery.faults
    assert not lost | misplaced | blamed, (lost, misplaced, blamed, delivery.troubles)
