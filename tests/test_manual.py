"""The manual's examples run, its command lines parse, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pandas as pd
import pytest
import typer

from monitor.cli import app
from monitor.stream.kafka.embedded import embedded_broker
from simulators.demo_city import GRID, TOWN
from simulators.districts import town
from simulators.output import write_files
from simulators.simulation import Simulation
from tests import cases
from tests.cli.running import mainsight
from tests.stream.rig import REAL, Worker

pytestmark = pytest.mark.xdist_group("cases")

ROOT = Path(__file__).parents[1]
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- file: (\S+) -->\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)
# These wait for Ctrl-C or need other machines. They are only parsed here, and tests of their own run them.
NOT_RUN = re.compile(r"--broker|mainsight (demo|bridge|control|events)|^(?!mainsight |#|\s|$)", re.MULTILINE)


def write_matpower(path):
    from pandapower.converter.pypower import to_ppc
    from pandapower.networks import case39

    with warnings.catch_warnings(action="ignore"):
        case = to_ppc(case39(), init="flat")
    text = f"function mpc = grid\nmpc.version = '2';\nmpc.baseMVA = {case['baseMVA']};\n"
    for name, width, bus_columns in (("bus", 13, 1), ("gen", 10, 1), ("branch", 13, 2)):
        table = case[name][:, :width].real.copy()
        table[:, :bus_columns] += 1
        table[table != table] = 100
        text += f"mpc.{name} = [\n" + "".join(" ".join(map(str, row)) + ";\n" for row in table.tolist()) + "];\n"
    path.write_text(text)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The files that the manual takes a reader to have."""
    folder = tmp_path_factory.mktemp("manual")
    shutil.copy(TOWN.network_file(), folder / "town.inp")
    write_matpower(folder / "grid.m")
    TOWN.sensor_table().to_csv(folder / "sensors.csv", index=False)
    GRID.sensor_table().to_csv(folder / "pmus.csv", index=False)
    cases.history("water").to_csv(folder / "history.csv", index=False)
    cases.history("power").to_parquet(folder / "quiet.parquet")
    for domain, readings in (("water", "leak.csv"), ("power", "trip.parquet")):
        model = cases.case(domain).model
        model.save(folder / "models" / model.name)
        write_files(Simulation(model, cases.STAGES[domain].future(cases.NOW, 20)), folder / readings)
    inflows = town(2, 42, seed=8).inflows
    north, south = inflows["D1"], inflows["D2"]
    meters = pd.DataFrame({"FT_works": (north + south) / 3.6, "FT_hill": south, "FT_dairy": 2.0, "PT_church": 40.0})
    meters[:"2025-01-31"].to_csv(folder / "january.csv")
    meters["2025-02-01":].to_csv(folder / "february.csv")
    frames = len((folder / "leak.csv").read_text().splitlines()) - 1
    with embedded_broker() as connection, Worker(connection, folder, [folder / "models/town"], program=REAL) as worker:
        mainsight("publish", "models/town", "leak.csv", "--broker", connection.broker, cwd=folder)
        worker.reaches("frames_total", frames)
        assert worker.metric("events_total") > 0
        mainsight("record", "--out", "march.recording", "--broker", connection.broker, cwd=folder)
    return folder


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    return [
        (name, language, text)
        for name, language, text in blocks
        if name or language == "python" or (language == "sh" and not NOT_RUN.search(text.replace("\\\n", " ")))
    ]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, files, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": PATH}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    program = ""
    for name, language, text in examples(page):
        if name:
            (tmp_path / name).write_text(text)
        elif language == "sh":
            run("bash", "-e", "-c", text)
        else:
            program += text
    with embedded_broker() as connection:
        run(sys.executable, "-c", program.replace("localhost:9092", connection.broker))


def test_the_command_lines_parse():
    scripts = [text for page in PAGES for _, language, text in BLOCK.findall(page.read_text()) if language == "sh"]
    lines = re.findall(r"^(?:\S*/)?mainsight ([^>|\n]*)", "\n".join(scripts).replace("\\\n", " "), re.MULTILINE)
    assert len(lines) > 20
    for line in lines:
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        # A page may leave the broker to the environment.
        command.make_context(line, words, default_map={"broker": "localhost:9092"})


def test_the_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
            path = page.parent / target if target else page
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE) if anchor and path.exists() else []
            anchors = ["", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)]
            if not path.exists() or anchor not in anchors:
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
