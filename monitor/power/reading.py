"""Reading a grid from a file of either format."""

from pathlib import Path

from monitor.power.case import build_grid
from monitor.power.grid import Grid


def read_grid(path: Path) -> Grid:
    # Each reader's library takes up to seconds to import, which loading a model must not pay.
    if path.suffix.lower() == ".json":
        from monitor.power.pandapower_json import read_pandapower

        return build_grid(read_pandapower(path), path.name)
    from monitor.power.matpower import read_matpower

    return build_grid(read_matpower(path), path.name)
