"""Networks as users hold them: a file, a wntr model or a pandapower net."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, TypeAlias

from monitor.core.errors import InputError
from monitor.core.files.text import existing_file

if TYPE_CHECKING:
    from pandapower import pandapowerNet
    from wntr.network import WaterNetworkModel

NetworkSource: TypeAlias = "str | os.PathLike[str] | WaterNetworkModel | pandapowerNet"

LARGEST_NETWORK_FILE = 256 << 20


@contextmanager
def network_file(network: NetworkSource) -> Iterator[Path]:
    """An object is written to a temporary file by its own library, so each format has one reader."""
    if isinstance(network, str | os.PathLike):
        yield existing_file(network, "network file", LARGEST_NETWORK_FILE)
        return
    # Whoever holds such an object has imported its library, and nobody else should wait for that.
    wntr, pandapower = sys.modules.get("wntr"), sys.modules.get("pandapower")
    with TemporaryDirectory() as folder:
        if wntr and isinstance(network, wntr.network.WaterNetworkModel):
            path = Path(folder, f"{_stem(network.name)}.inp")
            wntr.network.write_inpfile(network, str(path), units=network.options.hydraulic.inpfile_units)
        elif pandapower and isinstance(network, pandapower.pandapowerNet):
            path = Path(folder, f"{_stem(network.name)}.json")
            pandapower.to_json(network, str(path))
        else:
            raise InputError(f"a network is a path, a wntr model or a pandapower net, not {type(network).__name__}")
        yield path


def _stem(name: str | None) -> str:
    """wntr names a model by the path that it was read from."""
    return re.sub(r"[^\w -]", "_", Path(name or "").stem) or "network"
