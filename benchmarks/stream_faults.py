"""Fifty faults against workers on Apache Kafka: python -m benchmarks.stream_faults [--faults N] [--seed N]

The 118-bus grid and L-Town run beside six test networks, whose events show a single lost or repeated value.
"""

import argparse
import json
import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

from benchmarks.stream_cases import grid, grid_readings, town
from monitor.stream.wire import encode_frames
from tests.kafka.server import Kafka
from tests.stream.faults import FAULTS, FaultRun, Feed, toy_feeds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the workers' logs")
    options = parser.parse_args()
    faults = list(islice(cycle(FAULTS), options.faults))
    random.Random(options.seed).shuffle(faults)
    with tempfile.TemporaryDirectory() as scratch, Kafka(Path(scratch, "kafka")) as server:
        folder = options.keep or Path(scratch)
        folder.mkdir(exist_ok=True)
        feeds = toy_feeds(options.seed, days=130)
        paths = [feed.model.save(folder) for feed in feeds]
        cache = Path(scratch)
        for name, (model, readings), per_tick in (
            ("grid", (grid(cache), grid_readings(cache, 1200, 60)), 3),
            ("town", town(cache), 1),
        ):
            feeds.append(Feed(model, encode_frames(model.site.names(), readings, 1), per_tick))
            paths.append(cache / name)
        print(json.dumps(FaultRun(server, folder, feeds, paths, options.seed).run(faults), indent=2))


if __name__ == "__main__":
    main()
