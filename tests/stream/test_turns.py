import asyncio
from threading import Event

from monitor.stream.worker.turns import Turns
from tests.stream.simulated_kafka import a_while, on_a_loop


def test_steps_behind_one_that_hangs_or_fails_are_done_once_and_in_order():
    release, done = Event(), []

    async def take_turns():
        turns = Turns()
        first, hung = turns.take(lambda: "first"), turns.take(release.wait)
        failed, unwanted = turns.take(lambda: 1 / 0), turns.take(int)
        unwanted.cancel()
        await asyncio.gather(*(turns.take(lambda number=number: done.append(number)) for number in range(50)))
        assert first.result() == "first"
        assert isinstance(failed.exception(), ZeroDivisionError)
        assert not hung.done()
        release.set()
        assert await hung is True

    try:
        asyncio.run(asyncio.wait_for(take_turns(), 60))
    finally:
        release.set()
    assert done == list(range(50))


@on_a_loop
async def test_a_steps_outcome_does_not_wait_for_the_next_round(monkeypatch):
    monkeypatch.setattr("monitor.stream.worker.turns.ROUND_SECONDS", -1)
    monkeypatch.setattr("monitor.stream.worker.turns.SHORT_STEP_SECONDS", 60)
    first = (turns := Turns()).take(int)
    assert await turns.take(first.done)


@on_a_loop
async def test_no_step_starts_while_events_are_being_sent(monkeypatch):
    monkeypatch.setattr("monitor.stream.worker.turns.REST_SECONDS", 3600)
    (turns := Turns()).rest()
    step = turns.take(int)
    await a_while()
    assert not step.done()
