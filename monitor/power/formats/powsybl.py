"""PSS/E RAW and CGMES cases. PowSyBl reads and solves them, and writes them out as MATPOWER's tables."""

import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from monitor.core.errors import InputError
from monitor.power.formats.case import BUS_I, F_BUS, GEN_BUS, T_BUS, VG, VM, CaseTables

SUFFIXES = (".raw", ".rawx", ".zip")
LARGEST_ARCHIVE = 4 << 30  # bytes, unpacked
_WRITTEN_WIDTHS = {"bus": 13, "gen": 21, "branch": 13}  # the columns of MATPOWER's version 2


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
        if network.get_buses().empty:
            raise InputError(f"{path.name} has no bus in service")
        solved = _solve(network)
        # The tables name a bus after its voltage level, and only ids are sure to differ.
        levels = network.get_voltage_levels().index.tolist()
        network.update_voltage_levels(id=levels, name=levels)
        network = deepcopy(network)  # buses take the new names only in a copy
        links, shifters = _devices(network)
        numbers: dict[str, float] = {}
        areas = list(_areas(network, is_cgmes, path.name, numbers))
    except (pypowsybl.PyPowsyblError, zipfile.BadZipFile) as error:
        form = "a CGMES archive with its EQ, TP, SSH and boundary files" if is_cgmes else "PSS/E of version 32 to 35"
        raise InputError(f"{path.name} can't be read as {form}: {error}") from None
    bus, gen, branch = (np.vstack([getattr(area, name) for area in areas]) for name in ("bus", "gen", "branch"))
    if solved:
        # A generator may hold a remote bus, or be at a reactive limit. Here each holds its own bus where that put it.
        voltages = dict(zip(bus[:, BUS_I], bus[:, VM], strict=True))
        gen[:, VG] = [voltages[number] for number in gen[:, GEN_BUS]]
    names = [name for area in areas for name in area.names or ()]
    links, shifters = (
        [[numbers[end] for end in ends] for ends in each if set(ends) <= numbers.keys()] for each in (links, shifters)
    )
    return CaseTables(areas[0].base_mva, bus, gen, branch, _distinct(names), dc_links=links, phase_shifters=shifters)


def _devices(network: Any) -> tuple[list[list[Any]], list[list[Any]]]:
    """Return the two buses of each DC link, and of each phase shifter."""
    stations = {**network.get_lcc_converter_stations()["bus_id"], **network.get_vsc_converter_stations()["bus_id"]}
    links = network.get_hvdc_lines()[["converter_station1_id", "converter_station2_id"]].map(stations.get)
    transformers = network.get_2_windings_transformers()[["bus1_id", "bus2_id"]]
    shifters = transformers[transformers.index.isin(network.get_phase_tap_changers().index)]
    return links.to_numpy().tolist(), shifters.to_numpy().tolist()


def _areas(network: Any, is_cgmes: bool, source: str, numbers: dict[str, float]) -> Iterator[CaseTables]:
    """Yield the synchronous areas, largest first, until none is left that has a generator and a branch.

    PowSyBl writes only the largest. So each is taken apart once it is written, which makes the next the largest.
    `numbers` gains the number that each of PowSyBl's buses is given.
    """
    last_number = 0.0
    for _ in network.get_buses().index:  # there are no more areas than buses
        area, labels = _largest_area(network, source), _labels(network, is_cgmes)
        written = area.names or ()
        area.bus[:, BUS_I] += last_number
        area.gen[:, GEN_BUS] += last_number
        area.branch[:, [F_BUS, T_BUS]] += last_number
        numbers.update(zip(written, area.bus[:, BUS_I], strict=True))
        yield replace(area, names=tuple(labels.get(name, name) for name in written))
        area_of = network.get_buses()["synchronous_component"].drop(list(written), errors="ignore")
        with_branches = area_of.index[area_of.duplicated(keep=False)]
        if not with_branches.isin(network.get_generators(attributes=["bus_id"])["bus_id"]).any():
            return
        last_number = area.bus[:, BUS_I].max()
        for links in (network.get_branches(), network.get_3_windings_transformers()):
            network.remove_elements(links.index[links.filter(regex=r"^bus\d_id$").isin(written).any(axis=1)].tolist())


def _largest_area(network: Any, source: str) -> CaseTables:
    written = network.save_to_binary_buffer("MATPOWER", {"matpower.export.with-bus-names": "true"})
    with zipfile.ZipFile(written) as archive:
        stored: Any = io.BytesIO(archive.read(archive.namelist()[0]))
    tables = loadmat(stored, simplify_cells=True)["mpc"]
    bus, gen, branch = (np.array(tables[name], float).reshape(-1, width) for name, width in _WRITTEN_WIDTHS.items())
    case = CaseTables(float(tables["baseMVA"]), bus, gen, branch, tuple(map(str, np.atleast_1d(tables["bus_name"]))))
    # A link whose converters both hold their voltage is written as a dcline, and any other as loads or generators.
    return case.with_dc_lines(np.atleast_2d(tables.get("dcline", np.empty((0, 0)))), source)


def _solve(network: Any) -> bool:
    """Run the power flow unless the file holds its author's, and say whether there is one."""
    from pypowsybl import loadflow

    if network.get_buses()["v_angle"].nunique() > 1:
        return True
    start = loadflow.VoltageInitMode.DC_VALUES
    every = loadflow.ComponentMode.ALL_CONNECTED
    parameters = loadflow.Parameters(distributed_slack=False, voltage_init_mode=start, component_mode=every)
    results = loadflow.run_ac(network, parameters)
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
