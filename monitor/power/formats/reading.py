"""Reading a grid from a file of any format."""

from pathlib import Path

from monitor.power.formats import powsybl
from monitor.power.formats.case import build_grid
from monitor.power.physics.grid import Grid


def read_grid(path: Path) -> Grid:
    if path.suffix.lower() in powsybl.SUFFIXES:
        return build_grid(powsybl.read_powsybl(path), path.name)
    # Each reader's library takes up to seconds to import, which loading a model must not pay.
    if path.suffix.lower() == ".json":
        from monitor.power.formats.pandapower_json import read_pandapower

        return build_grid(read_pandapower(path), path.name)
    from monitor.power.formats.matpower import read_matpower

    return build_grid(read_matpower(path), path.name)
