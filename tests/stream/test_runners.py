import threading

from monitor.stream.worker.runners import Child


def test_a_stopped_child_leaves_no_thread_to_race_the_exit():
    before, child = set(threading.enumerate()), Child()
    assert child.executor().submit(abs, -2).result() == 2
    started = set(threading.enumerate()) - before
    child.stop()
    assert started
    assert not any(thread.is_alive() for thread in started)
