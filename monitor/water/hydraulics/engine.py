"""EPANET's toolkit, opened on the bytes of an .inp file and set to metres and m³/h."""

import os
import re
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from monitor.core.arrays import Floats
from monitor.core.errors import InputError
from monitor.water.hydraulics import toolkit

# EPANET reads a longer line in pieces of this many bytes, and takes each for a line.
_LINE_BYTES = 1023
_SECTION = re.compile(rb'[ \t\r]*"?(\[.*)')
_FILE_OPTION = re.compile(rb'[\s"]*(HYDR|MAP|VERI)', re.IGNORECASE)
_FAULT = re.compile(r"^\s*(?:Input )?Error (\d+):.*(?:\n(?!\s*(?:Input )?Error \d)[ \t]*\S.*)*", re.MULTILINE)
# These only say that other faults were found.
_SUMMARY_CODES = {"200", "110", "233"}
KW_PER_HP = 0.7457


class SolverError(Exception):
    """EPANET could not solve the network's equations."""


class Engine:
    """One EPANET project, which touches no file once it is open.

    Pass `project` to the functions of `toolkit`, whose indices are those of `Network` plus one. Flows are in
    m³/h; heads, pressures and lengths in m; diameters in mm. Avoid `toolkit.solveH`, which writes to the working
    directory: call `toolkit.openH` and `toolkit.initH(project, toolkit.NOSAVE)`, then `solve` and `toolkit.nextH`.
    """

    def __init__(self, source: bytes, report: Path | None = None) -> None:
        self.project: Any = toolkit.createproject()
        self._release = weakref.finalize(self, _release, self.project)
        with tempfile.TemporaryDirectory(prefix="mainsight-") as folder:
            path = Path(folder) / "network.inp"
            path.write_bytes(b"\n".join(_harmless_lines(source)))
            try:
                toolkit.open(self.project, str(path), str(report or os.devnull), "")
            except toolkit.EpanetError as error:
                self.close()
                raise InputError(f"EPANET can't read the network ({error})") from error
        self.file_flow_units: int = toolkit.getflowunits(self.project)
        self.file_pressure_units = int(toolkit.getoption(self.project, toolkit.PRESS_UNITS))
        toolkit.setflowunits(self.project, toolkit.CMH)
        toolkit.setoption(self.project, toolkit.PRESS_UNITS, toolkit.METERS)
        toolkit.setreport(self.project, "MESSAGES NO" if report is None else "MESSAGES YES")
        self.recount()
        # EPANET 2.3.5 turns a pump's power into hp as it reads the file, and converts that from kW again in `openH`.
        horsepowers = self.link_values(toolkit.PUMP_POWER)
        for pump in np.flatnonzero(horsepowers).tolist():
            toolkit.setlinkvalue(self.project, pump + 1, toolkit.PUMP_POWER, horsepowers[pump] * KW_PER_HP)

    def recount(self) -> None:
        """Call this after adding nodes or links."""
        self.nodes: int = toolkit.getcount(self.project, toolkit.NODECOUNT)
        self.links: int = toolkit.getcount(self.project, toolkit.LINKCOUNT)

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._release()

    def node_values(self, code: int) -> Floats:
        """Return a property such as `toolkit.HEAD` for all nodes."""
        toolkit.getnodevalues(self.project, code, values := np.empty(self.nodes))
        return values

    def link_values(self, code: int) -> Floats:
        """Return a property such as `toolkit.FLOW` for all links."""
        toolkit.getlinkvalues(self.project, code, values := np.empty(self.links))
        return values

    def curve(self, index: int) -> Floats:
        """Return (2, points): the x and the y values."""
        points = range(1, toolkit.getcurvelen(self.project, index) + 1)
        return np.array([toolkit.getcurvevalue(self.project, index, point) for point in points]).T

    def solve(self) -> int:
        """Solve the hydraulics at the current time, which is returned in seconds."""
        try:
            return int(toolkit.runH(self.project))
        except toolkit.EpanetError as error:
            raise SolverError(str(error)) from error


def find_faults(source: bytes, encoding: str) -> list[str]:
    """List what EPANET has against reading a network and setting up its equations, in its own words."""
    with tempfile.TemporaryDirectory(prefix="mainsight-") as folder:
        report = Path(folder) / "report.txt"
        try:
            with Engine(source, report) as engine:
                toolkit.openH(engine.project)
        except (InputError, toolkit.EpanetError) as error:
            text = report.read_bytes().decode(encoding, "replace")
            faults = [" ".join(fault[0].split()) for fault in _FAULT.finditer(text) if fault[1] not in _SUMMARY_CODES]
            return faults or [str(error.__cause__ or error)]
    return []


def _release(project: Any) -> None:
    toolkit.close(project)  # also flushes the report of a file that did not open
    toolkit.deleteproject(project)


def _harmless_lines(source: bytes) -> Iterator[bytes]:
    """Leave out comments, the report section, and the options that name other files."""
    section = b""
    for whole in source.replace(b"\0", b" ").splitlines():
        content = whole.partition(b";")[0].rstrip()
        for start in range(0, len(content), _LINE_BYTES):
            line = content[start : start + _LINE_BYTES]
            if heading := _SECTION.match(line):
                section = heading[1].upper()
            elif section.startswith(b"[REPO") or (section.startswith(b"[OPTI") and _FILE_OPTION.match(line)):
                continue
            yield line
