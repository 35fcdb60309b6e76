"""Fits the demo's models, as a user would, on a simulated history."""

from pathlib import Path

import typer

from monitor.cli.times import parse_time
from monitor.core.files.writing import write_rows
from monitor.model.fitting import fit, survey
from monitor.model.model import Model
from simulators.demo_city import DEPENDENCIES, GRID, TOWN, valve_table
from simulators.simulation import Simulation


def prepare_city(folder: Path) -> list[Model]:
    """Write the models `town` and `grid`, `dependencies.csv` and `valves.csv`, and return the models."""
    models = []
    for stage in (TOWN, GRID):
        network, sensors = stage.network_file(), stage.sensor_table()
        typer.echo(f"Fitting the {stage.name}, {stage.package}'s {network.stem}, with {len(sensors)} sensors")
        history = Simulation(survey(network, sensors), stage.past(parse_time("now"))).to_frame()
        models.append(fit(network, sensors=sensors, history=history, name=stage.name, out=folder / stage.name))
    write_rows(folder / "dependencies.csv", DEPENDENCIES)
    write_rows(folder / "valves.csv", valve_table(models[0].assets()))
    return models
