"""The tests by which a stamp, or a run of stamps, is judged. They change nothing; `Aligner` acts on them."""

from monitor.core.clock import DAY, MINUTE, SECOND, Micros
from monitor.stream.pipeline.clocks import Clocks, Excursion
from monitor.stream.pipeline.framing import Framer

# How far a broker's clock may be behind the sensors', and how far a simulation may leap ahead of it.
CLOCK_TOLERANCE = 5 * MINUTE
FURTHEST_AHEAD = DAY
# The least for which stamps must stay out of line to be believed. The glitches of a GPS receiver last a second.
SHORTEST_HOLD = 2 * SECOND


class StampTests:
    def __init__(self, framer: Framer, clocks: Clocks) -> None:
        self._framer, self._framing, self._clocks = framer, framer.state, clocks

    @property
    def longest_advance(self) -> Micros:
        """A stamp further ahead of the network is a gap or a wrong clock, and only other evidence can tell which."""
        return 2 * max(self._framing.watermark.usual_wait, self._framer.wait)

    @property
    def hold(self) -> Micros:
        """How long stamps must stay out of line to be more than a glitch."""
        return max(SHORTEST_HOLD, self.longest_advance // 2)

    def is_future(self, time: Micros, received: Micros) -> bool:
        """Whether a stamp is further ahead of the broker's clock than the network has been."""
        if time - received <= CLOCK_TOLERANCE or received < 0:
            return False
        step, ahead = self._framing.watermark.step, max(self._clocks.ahead, self._framing.closed - received)
        # A simulation may run ahead of the broker's clock, provided that it gets there step by step.
        known = ahead + step if ahead > CLOCK_TOLERANCE else 0
        return time - received > (known + CLOCK_TOLERANCE if step else ahead + FURTHEST_AHEAD)

    def is_wrong_clock(self, run: Excursion) -> bool:
        """Whether the run is live like the network, and behind it or ahead of the broker, which no gap explains."""
        was_live = abs(self._framing.watermark.lead) <= FURTHEST_AHEAD
        return run.keeps_pace and was_live and (run.last < run.front or run.lead > min(CLOCK_TOLERANCE, self.hold))

    def is_absent(self, run: Excursion) -> bool:
        """Whether its sender has sent nothing in line since it began, but for one message that was overtaken."""
        watermark = self._framing.watermark
        return run.sender in self._clocks.errors or watermark.latest_of(run.sender) <= run.front + watermark.step

    def may_leap(self, run: Excursion, sensors: set[int]) -> bool:
        """Whether the network's time may follow these sensors to the run."""
        if run.lead <= self._clocks.ahead + CLOCK_TOLERANCE or run.end.received < 0:
            return True
        # Only a simulation is rightly ahead of the broker, and it moves all sensors.
        step_by_step = run.first <= self._framing.watermark.front + self.longest_advance
        near = run.first - run.end.received <= FURTHEST_AHEAD or self._clocks.ahead > FURTHEST_AHEAD
        return 2 * len(sensors) > self._framer.sensors and (step_by_step or near)

    def error_of(self, run: Excursion) -> Micros:
        """Estimate how far ahead its clock is: its last stamp, less the network's time when the broker got that."""
        watermark = self._framing.watermark
        # Messages that overtake each other make the usual interval look longer.
        step = min(watermark.intervals, default=1)
        elapsed = run.end.received + watermark.lead - watermark.front
        error = run.last - (watermark.front + round(elapsed / step) * step)
        # Varying delays and loggers' uploads blur that by a step. Then the run is taken to follow its sender's last
        # sound stamp, with nothing missing between.
        if_unbroken = run.earliest - (watermark.latest_of(run.sender) + step)
        is_blurred = 4 * run.jitter > step or max(watermark.tardy_until) > run.front
        if is_blurred and abs(if_unbroken - error) <= 2 * step:
            error += round((if_unbroken - error) / step) * step
        # Sensors behind one gateway share its error.
        return next((other for other in self._clocks.learned() if abs(other - error) <= watermark.usual_wait), error)
