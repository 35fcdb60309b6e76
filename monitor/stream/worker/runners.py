"""Where pipelines run: in the worker's own process, or, if their steps can be slow, in a child."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing.process import BaseProcess
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from monitor.core.clock import Micros
from monitor.core.detector import Monitored
from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.worker.turns import Turns

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

# A child that takes this long over one step is taken to hang.
LONGEST_STEP_SECONDS = 1800
# Children yield the processor to the worker, whose networks can't wait.
CHILD_NICENESS = 5


class Runner(Protocol):
    async def open(self) -> None:
        """Start a pipeline from the fitted state, in place of any before it."""

    async def call(
        self, method: Callable[Concatenate[Pipeline, Arguments], T], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> T: ...

    def close(self) -> None: ...


class LocalRunner:
    def __init__(self, model: Monitored, wait: Micros | None, turns: Turns) -> None:
        self._model, self._wait, self._turns = model, wait, turns

    async def open(self) -> None:
        self._pipeline = await self._turns.take(partial(Pipeline, self._model, self._wait))

    async def call(self, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await self._turns.take(partial(method, self._pipeline, *args, **kwargs))

    def close(self) -> None:
        """The pipeline goes with this object."""


class Child:
    """A process that starts when it is first needed, and again after it has died."""

    def __init__(self) -> None:
        self._executor: ProcessPoolExecutor | None = None
        self._processes: set[BaseProcess] = set()

    def executor(self) -> ProcessPoolExecutor:
        if self._executor is None or not all(process.is_alive() for process in self._processes):
            others = set(multiprocessing.active_children())
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare_child)
            self._executor.submit(int)  # the first task starts the process
            # Or the executor would wait for ever for the rest of an answer whose sender was killed.
            self._executor._result_queue._writer.close()  # type: ignore[attr-defined]
            self._processes = set(multiprocessing.active_children()) - others
        return self._executor

    def kill(self) -> None:
        for process in self._processes:
            process.kill()
        self._executor = None

    def stop(self) -> None:
        """Also wait for the executor's thread, which Python's exit would race for its pipe."""
        executor = self._executor
        self.kill()
        if executor is not None:
            executor.shutdown()


class ChildRunner:
    def __init__(self, model: Monitored, wait: Micros | None, child: Child) -> None:
        self._model, self._wait, self._child = model, wait, child
        self._executor: ProcessPoolExecutor | None = None

    async def open(self) -> None:
        self._executor = self._child.executor()
        await self._submit(_open, self._model, self._wait)

    async def call(self, method: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        return await self._submit(_call, self._model.site.source, method, args, kwargs)

    def close(self) -> None:
        if self._executor:
            with suppress(RuntimeError):  # the child has died or been stopped
                self._executor.submit(_close, self._model.site.source)

    async def _submit(self, function: Callable[..., T], *args: Any) -> T:
        try:
            async with asyncio.timeout(LONGEST_STEP_SECONDS):
                # In Python 3.11, a cancelled call keeps the executor from failing the others when the child dies.
                return await asyncio.shield(asyncio.get_running_loop().run_in_executor(self._executor, function, *args))
        except TimeoutError:
            self._child.kill()
            raise


_pipelines: dict[str, Pipeline] = {}


def _prepare_child() -> None:
    # Signals reach a whole process group, and the worker needs its children until it has stored their state.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    os.nice(CHILD_NICENESS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _open(model: Monitored, wait: Micros | None) -> None:
    _pipelines[model.site.source] = Pipeline(model, wait)


def _call(source: str, method: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any]) -> T:
    return method(_pipelines[source], *args, **kwargs)


def _close(source: str) -> None:
    _pipelines.pop(source, None)
