"""PSS/E RAW and CGMES cases. PowSyBl reads and solves them, and writes them out as MATPOWER's tables."""

import io
import re
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from monitor.core.errors import InputError
from monitor.power.formats.case import BUS_I, GEN_BUS, VG, VM, CaseTables

SUFFIXES = (".raw", ".rawx", ".zip")
LARGEST_ARCHIVE = 4 << 30  # bytes, unpacked


def read_powsybl(path: Path) -> CaseTables:
    try:
        import pypowsybl
    except ImportError:
        raise InputError(f"reading {path.name} needs PowSyBl: pip install 'mainsight[grids]'") from None
    is_cgmes = path.suffix.lower() == ".zip"
    try:
        if is_cgmes and sum(each.file_size for each in zipfile.ZipFile(path).infolist()) > LARGEST_ARCHIVE:
            raise InputError(f"{path.name} unpacks to more than the limit of {LARGEST_ARCHIVE >> 30} GiB")
        network = pypowsybl.network.load(path)
        solved = _solve(network)
        # The tables name a bus after its voltage level, and only ids are sure to differ.
        labels, levels = _labels(network, is_cgmes), network.get_voltage_levels().index.tolist()
        network.update_voltage_levels(id=levels, name=levels)
        written = network.save_to_binary_buffer("MATPOWER", {"matpower.export.with-bus-names": "true"})
    except (pypowsybl.PyPowsyblError, zipfile.BadZipFile) as error:
        form = "a CGMES archive with its EQ, TP, SSH and boundary files" if is_cgmes else "PSS/E of version 32 to 35"
        raise InputError(f"{path.name} can't be read as {form}: {error}") from None
    with zipfile.ZipFile(written) as archive:
        stored: Any = io.BytesIO(archive.read(archive.namelist()[0]))
    tables = loadmat(stored, simplify_cells=True)["mpc"]
    bus, gen, branch = (np.array(tables[name], float, ndmin=2) for name in ("bus", "gen", "branch"))
    if solved and gen.size:
        # A generator may hold a remote bus, or be at a reactive limit. Here each holds its own bus where that put it.
        voltages = dict(zip(bus[:, BUS_I], bus[:, VM], strict=True))
        gen[:, VG] = [voltages[number] for number in gen[:, GEN_BUS]]
    names = [labels.get(str(name), str(name)) for name in np.atleast_1d(tables["bus_name"])]
    return CaseTables(float(tables["baseMVA"]), bus, gen, branch, _distinct(names))


def _solve(network: Any) -> bool:
    """Run the power flow unless the file holds its author's, and say whether there is one."""
    from pypowsybl import loadflow

    if network.get_buses()["v_angle"].nunique() > 1:
        return True
    start = loadflow.VoltageInitMode.DC_VALUES
    results = loadflow.run_ac(network, loadflow.Parameters(distributed_slack=False, voltage_init_mode=start))
    return bool(results) and results[0].status == loadflow.ComponentStatus.CONVERGED


def _labels(network: Any, is_cgmes: bool) -> dict[str, str]:
    """Name each of PowSyBl's buses as its file does: by a PSS/E bus number, or by a topological node's name."""
    nodes, labels = network.get_bus_breaker_view_buses(), dict[str, str]()
    for node, name, bus in zip(nodes.index, nodes["name"], nodes["bus_id"], strict=True):
        labels.setdefault(bus, name.strip() or node if is_cgmes else re.sub(r"^(?:B|VL)(\d+).*", r"\1", node))
    return labels


def _distinct(names: list[str]) -> tuple[str, ...]:
    """A dash or a hash sign in a bus's name would make its branches' names ambiguous."""
    seen, distinct = Counter[str](), []
    for name in (re.sub("[-#]", "_", each) for each in names):
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}.{seen[name]}")
    return tuple(distinct)
