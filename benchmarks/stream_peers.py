"""The peers: python stream_peers.py (faust | quix) BROKER TOPIC MESSAGES [MODEL FRAMES_A_CALL PYTHON_PATH]

They only count, unless they are given a model. Then Quix Streams decodes JSON readings, gathers them into frames and
calls the detector. It has no checkpoints, and doesn't check times or values.

Prints the wall and CPU seconds from the first message to the last. Quix Streams pins its own confluent-kafka, so it
runs in another environment, and finds the project on PYTHON_PATH.
"""

import os
import sys
import time

peer, broker, topic, total = *sys.argv[1:4], int(sys.argv[4])
seen, began = 0, (0.0, 0.0)


def count(_value):
    global seen, began
    seen += 1
    if seen == 1:
        began = time.perf_counter(), time.process_time()
    elif seen == total:
        print("", time.perf_counter() - began[0], time.process_time() - began[1], file=sys.__stdout__, flush=True)
        os._exit(0)


def detecting(folder, frames_a_call, python_path):
    sys.path += python_path.split(os.pathsep)
    import numpy as np

    import monitor
    from monitor.core.clock import from_rfc3339
    from monitor.core.telemetry.readings import Readings

    model = monitor.load(folder)
    detector, names, frames_a_call = model.detector(), model.site.names(), int(frames_a_call)
    waiting, times, rows = {}, [], []

    def detect(reading):
        frame = waiting.setdefault(reading["time"], {})
        frame |= reading["values"]
        if len(frame) == len(names):
            del waiting[reading["time"]]
            times.append(from_rfc3339(reading["time"]))
            rows.append([frame[name] for name in names])
            if len(rows) == frames_a_call:
                detector.update(Readings(np.array(times), np.array(rows, float)))
                del times[:], rows[:]
        count(reading)

    return detect


if peer == "faust":
    import faust

    app = faust.App(f"{topic}-{os.getpid()}", broker=f"kafka://{broker}", web_enabled=False, topic_disable_leader=True)

    @app.agent(app.topic(topic, key_serializer="raw", value_serializer="raw"))
    async def agent(stream):
        async for value in stream:
            count(value)

    faust.Worker(app, loglevel="error", quiet=True).execute_from_commandline()
else:
    from quixstreams import Application

    group = f"{topic}-{os.getpid()}"
    app = Application(broker, consumer_group=group, auto_offset_reset="earliest", loglevel="ERROR")
    form, step = ("json", detecting(*sys.argv[5:])) if sys.argv[5:] else ("bytes", count)
    app.dataframe(app.topic(topic, value_deserializer=form)).update(step)
    app.run()
