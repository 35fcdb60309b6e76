import asyncio
import multiprocessing
import os
import threading
import time
from concurrent.futures import BrokenExecutor
from multiprocessing.connection import Connection

import pytest

from monitor.stream.pipeline.pipeline import Pipeline
from monitor.stream.worker import runners
from monitor.stream.worker.runners import Child, ChildRunner
from tests.stream.simulated_kafka import eventually, on_a_loop
from tests.stream.toy import START, TREACLE, Toy
from tests.stream.traffic import numbered, reading


def test_a_stopped_child_leaves_no_thread_to_race_the_exit():
    before, child = set(threading.enumerate()), Child()
    assert child.executor().submit(abs, -2).result() == 2
    started = set(threading.enumerate()) - before
    child.stop()
    assert started
    assert not any(thread.is_alive() for thread in started)


@on_a_loop
async def test_a_child_lets_go_of_a_closed_pipeline_and_is_killed_when_a_step_hangs(monkeypatch, request):
    others, runner = set(multiprocessing.active_children()), ChildRunner(Toy(sensors=1), None, child := Child())
    request.addfinalizer(child.stop)
    await runner.open()
    runner.close()
    with pytest.raises(KeyError):
        await runner.call(Pipeline.status)
    await runner.open()
    monkeypatch.setattr(runners, "LONGEST_STEP_SECONDS", 0.05)
    with pytest.raises(TimeoutError):
        await runner.call(Pipeline.take, numbered([reading(START, s0=TREACLE)]))
    await eventually(lambda: set(multiprocessing.active_children()) <= others)


def answer_in_part(_pipeline):
    def send_half(connection, data):
        os.write(connection.fileno(), data[: len(data) // 2])
        os._exit(1)

    Connection._send = send_half


def dawdle(_pipeline):
    time.sleep(60)


@on_a_loop
async def test_a_child_that_dies_in_the_middle_of_an_answer_fails_the_call(request):
    runner = ChildRunner(Toy(sensors=1), None, child := Child())
    request.addfinalizer(child.kill)
    await runner.open()
    with pytest.raises(BrokenExecutor):
        await asyncio.wait_for(runner.call(answer_in_part), 30)


@on_a_loop
async def test_a_child_that_dies_fails_the_calls_behind_one_that_was_given_up(request):
    runner = ChildRunner(Toy(sensors=1), None, child := Child())
    request.addfinalizer(child.stop)
    await runner.open()
    *calls, given_up, last = [asyncio.create_task(runner.call(dawdle)) for _ in range(6)]
    await asyncio.sleep(0)
    given_up.cancel()
    await asyncio.wait([given_up])
    child.kill()
    for call in (*calls, last):
        with pytest.raises(BrokenExecutor):
            await asyncio.wait_for(call, 30)
