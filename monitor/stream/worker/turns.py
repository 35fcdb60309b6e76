"""Turns for the networks that run in the worker's own process.

Steps run in a thread, so that one which is long or hangs can be left behind. The event loop stands still for short
ones, which is cheaper than sharing the interpreter with them. Waking a thread costs more than a step of one frame, so
all steps that are waiting go over together.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

# The longest that one network holds the others up. A usual decision fits in it.
SHORT_STEP_SECONDS = 0.1
# After this long the event loop has a turn, so that the events of one step don't wait for all the others.
ROUND_SECONDS = 0.005
# No step starts for this long after an event. Sending takes several turns of the loop, and steps would delay each.
REST_SECONDS = 0.005
# A thread starts only when all others are in long steps.
MOST_THREADS = 10_000

_Step = tuple[Callable[[], Any], asyncio.Future[Any]]
_Report = tuple[asyncio.Future[Any], Callable[[], None]]


class Turns:
    def __init__(self) -> None:
        self._waiting: deque[_Step] = deque()
        self._threads = ThreadPoolExecutor(MOST_THREADS, "steps")
        self._rested_at = 0.0

    def take(self, work: Callable[[], T]) -> asyncio.Future[T]:
        outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._enqueue((work, outcome))
        return outcome

    def rest(self) -> None:
        """Leave the event loop alone for a moment."""
        self._rested_at = time.monotonic() + REST_SECONDS

    def _enqueue(self, step: _Step) -> None:
        if not self._waiting:
            asyncio.get_running_loop().call_soon(self._run_round)
        self._waiting.append(step)

    def _run_round(self) -> None:
        if (rest := self._rested_at - time.monotonic()) > 0:
            asyncio.get_running_loop().call_later(rest, self._run_round)
            return
        steps, self._waiting = self._waiting, deque()
        reports: deque[_Report] = deque()
        running = self._threads.submit(_work_through, steps, reports)
        try:
            running.result(SHORT_STEP_SECONDS)
        except TimeoutError:
            asyncio.wrap_future(running).add_done_callback(lambda _: _deliver(reports))
        _deliver(reports)
        for step in _drained(steps):
            self._enqueue(step)


def _work_through(steps: deque[_Step], reports: deque[_Report]) -> None:
    deadline = time.monotonic() + ROUND_SECONDS
    for work, outcome in _drained(steps):
        try:
            reports.append((outcome, partial(outcome.set_result, work())))
        except Exception as error:
            reports.append((outcome, partial(outcome.set_exception, error)))
        if time.monotonic() > deadline:
            return


def _deliver(reports: deque[_Report]) -> None:
    for outcome, report in _drained(reports):
        if not outcome.cancelled():
            report()


def _drained(queue: deque[T]) -> Iterator[T]:
    """Take items out one by one, so that two threads never get the same."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()
