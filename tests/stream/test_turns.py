import asyncio
from threading import Event

from monitor.stream.worker.turns import Turns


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
