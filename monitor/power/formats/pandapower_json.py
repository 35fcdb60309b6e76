"""Networks that pandapower saved as JSON.

pandapower's own loader imports the modules and builds the objects that a file names, so it never sees the file.
Only the tables are taken, as plain values, and pandapower then turns their elements into buses and branches.
"""

import json
import logging
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandapower
import pandas as pd
from pandapower.auxiliary import _add_auxiliary_elements, _init_runpp_options
from pandapower.pd2ppc import _pd2ppc
from pandapower.pypower.makeYbus import branch_vectors
from scipy.interpolate import PchipInterpolator, interp1d

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.power.formats.case import BR_STATUS, BUS_I, COUPLER_REACTANCE, F_BUS, T_BUS, CaseTables

_BUS_COLUMNS = ("bus", "from_bus", "to_bus", "hv_bus", "mv_bus", "lv_bus")
_BRANCH_TABLES = {"line": ("l", "from_bus", "to_bus"), "trafo": ("t", "hv_bus", "lv_bus")}
_UNSUPPORTED = ("tcsc", "svc", "ssc", "vsc", "vsc_stacked", "vsc_bipolar", "line_dc")
_NOT_THE_GRID = ("res_", "_", "controller", "characteristic", "output_writer", "group", "measurement", "protection")
_MOST_CIRCUITS = 16
_OPTIONS = {
    "algorithm": "nr",
    "calculate_voltage_angles": True,
    "init": "flat",
    "max_iteration": "auto",
    "tolerance_mva": 1e-8,
    "trafo_model": "t",
    "trafo_loading": "current",
    "enforce_p_lims": False,
    "enforce_q_lims": False,
    "check_connectivity": True,
    "voltage_depend_loads": False,
    "numba": False,
}


def read_pandapower(path: Path) -> CaseTables:
    summary = f"{path.name} is not a usable pandapower network"
    logger = logging.getLogger("pandapower")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            net = _network(json.loads(path.read_bytes()))
            if not (faults := _faults(net)):
                return _case(net)
    except Exception as error:  # pandapower reports faulty tables with any kind of exception
        raise InputError(summary, [f"{type(error).__name__}: {error}"]) from error
    finally:
        logger.setLevel(level)
    raise InputError(summary, faults)


def _network(document: Any) -> Any:
    stored = document.get("_object", document) if isinstance(document, dict) else None
    stored = json.loads(stored) if isinstance(stored, str) else stored
    if not isinstance(stored, dict) or "bus" not in stored:
        raise ValueError("it has no bus table; write it with pandapower.to_json")
    net = pandapower.create_empty_network()
    net.format_version = net.version = "2.0.0"
    for name, entry in stored.items():
        if name in ("sn_mva", "f_hz"):
            net[name] = float(entry["_object"] if isinstance(entry, dict) else entry)
        elif name in ("version", "format_version"):
            net[name] = str(entry)
        elif isinstance(entry, dict) and entry.get("_class") == "DataFrame" and not name.startswith(_NOT_THE_GRID):
            table = _table(entry)
            if len(table):
                net[name] = table.sort_index()
    if isinstance(curves := stored.get("characteristic"), dict):
        _apply_tap_curves(net, _table(curves))
    pandapower.convert_format(net, donot_open_newer=False)
    return net


def _apply_tap_curves(net: Any, curves: pd.DataFrame) -> None:
    """Set the impedances that pandapower 2 keeps as curves over the tap position. Only their points are read."""
    for table in (net.trafo, net.trafo3w):
        if "tap_dependent_impedance" not in table:
            continue
        dependent = table[table.pop("tap_dependent_impedance").fillna(False).astype(bool)]
        for column in table.columns[table.columns.str.endswith("_percent_characteristic")]:
            for index, number in dependent[column].dropna().items():
                stored = curves.object[int(number)]
                points = json.loads(stored["_object"])
                taps, values = (_plain(points[name]) for name in ("x_vals", "y_vals"))
                options, tap = points.get("kwargs", {}), table.tap_pos[index]
                if stored["_class"] == "Characteristic":
                    value = np.interp(tap, taps, values)
                elif points.get("interpolator_kind") == "Pchip":
                    value = PchipInterpolator(taps, values)(tap)
                else:
                    kind = options.get("kind", points.get("kind", "quadratic"))
                    value = interp1d(taps, values, kind, fill_value="extrapolate")(tap)
                table.loc[index, column.removesuffix("_characteristic")] = float(value)


def _plain(stored: Any) -> Floats:
    return np.array(stored["_object"] if isinstance(stored, dict) else stored, dtype=float)


def _table(entry: dict[str, Any]) -> pd.DataFrame:
    split = json.loads(entry["_object"])
    if entry.get("orient") != "split":  # as for a table with several levels of index, which no element's has
        return pd.DataFrame()
    table = pd.DataFrame(split["data"], index=pd.Index(split["index"]), columns=split["columns"], dtype=object)
    for column, kind in entry.get("dtype", {}).items():
        if column in table and kind.startswith(("float", "int", "uint", "Int", "bool")):
            plain = "bool" if kind.startswith("bool") else "float64"
            whole = plain != "bool" and "nt" in kind and table[column].notna().all()
            table[column] = table[column].astype(np.dtype("int64" if whole else plain))
    return table


def _faults(net: Any) -> list[str]:
    faults = [
        f"{name} elements are not supported" for name in _UNSUPPORTED if name in net and net[name].in_service.any()
    ]
    for name, table in net.items():
        if isinstance(table, pd.DataFrame) and not name.startswith(_NOT_THE_GRID):
            for column in table.columns.intersection(list(_BUS_COLUMNS)):
                strays = table[column][~table[column].isin(net.bus.index)]
                faults += [f"{name} {index}: {column} {bus} is not a bus" for index, bus in strays.items()]
    for name in _BRANCH_TABLES:
        odd = net[name].parallel[~net[name].parallel.between(1, _MOST_CIRCUITS)]
        faults += [f"{name} {index}: parallel is {count}, not 1 to {_MOST_CIRCUITS}" for index, count in odd.items()]
    if not (net.ext_grid.in_service.any() or (net.gen.slack & net.gen.in_service).any()):
        faults.append("no external grid or slack generator is in service")
    return faults


def _case(net: Any) -> CaseTables:
    bus_names = net.bus.name.map(
        lambda name: str(int(name)) if isinstance(name, float) and name % 1 == 0 else str(name)
    )
    if net.bus.name.isna().any() or not bus_names.is_unique:
        bus_names = net.bus.index.to_series().astype(str)
    geography = net.bus.get("geo", pd.Series(dtype=object)).dropna()
    _resolve_switches(net)
    # The public `to_ppc` drops what is out of service and the branches' conductances, so this is what `runpp` does.
    _init_runpp_options(net, **_OPTIONS)
    _add_auxiliary_elements(net)
    tables, lookups = _pd2ppc(net)[0], net._pd2ppc_lookups
    bus, branch = tables["bus"].real, tables["branch"].real.copy()
    row_of = {int(number): row for row, number in enumerate(bus[:, BUS_I])}
    names = [f"internal {row}" for row in range(len(bus))]
    positions = np.full((len(bus), 2), np.nan)
    for index, name in bus_names.items():
        names[row_of[lookups["bus"][index]]] = name
    for index, point in geography.items():
        positions[row_of[lookups["bus"][index]]] = _position(point)

    circuits = np.ones(len(branch), np.int64)
    for table in _BRANCH_TABLES.keys() & lookups["branch"].keys():
        circuits[slice(*lookups["branch"][table])] = net[table].parallel
    circuits[branch[:, F_BUS] == branch[:, T_BUS]] = 0
    all_closed = branch.copy()
    all_closed[:, BR_STATUS] = 1
    to_to, from_from, from_to, to_from = branch_vectors(all_closed, len(branch))
    admittance = np.array([[from_from, from_to], [to_from, to_to]]).transpose(2, 0, 1)
    admittance = np.repeat(admittance, circuits, axis=0) / np.repeat(circuits, circuits)[:, None, None]
    branch = np.repeat(branch, circuits, axis=0)
    case = CaseTables(float(tables["baseMVA"]), bus, tables["gen"].real, branch, tuple(names), positions, admittance)
    links = net.dcline.loc[net.dcline.in_service, ["from_bus", "to_bus"]]
    shifters = net.trafo.loc[_turns_the_phase(net.trafo), ["hv_bus", "lv_bus"]]
    link_buses, shifter_buses = (lookups["bus"][each.to_numpy(np.int64)].tolist() for each in (links, shifters))
    return replace(case, dc_links=link_buses, phase_shifters=shifter_buses)


def _turns_the_phase(transformers: pd.DataFrame) -> "pd.Series[bool]":
    """A tap at 0° or 180° to its winding changes only the ratio."""
    angled = transformers.tap_step_degree.fillna(0) % 180 != 0
    return angled | transformers.tap_changer_type.isin(["Ideal", "Symmetrical"])


def _resolve_switches(net: Any) -> None:
    """Keep every bus under its own name: couplers become short branches, and a branch open at one end is open."""
    switches = net.switch
    for name, (kind, *ends) in _BRANCH_TABLES.items():
        table = net[name]
        opened = table.index.isin(switches.element[(switches.et == kind) & ~switches.closed])
        table["in_service"] &= ~opened & table[ends].isin(net.bus.index[net.bus.in_service].tolist()).all(axis=1)
    net.switch = switches = switches[~switches.et.isin([kind for kind, *_ in _BRANCH_TABLES.values()])].copy()
    least_ohms = COUPLER_REACTANCE * net.bus.vn_kv[switches.bus].to_numpy() ** 2 / max(net.sn_mva, 100)
    switches["z_ohm"] = np.fmax(switches.z_ohm, least_ohms)


def _position(point: object) -> Floats:
    coordinates = (json.loads(point) or {}).get("coordinates") if isinstance(point, str) else None
    return np.array(coordinates[:2] if coordinates else [np.nan, np.nan], dtype=float)
