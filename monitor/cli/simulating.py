"""The `simulate` command."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import monitor
from monitor.cli.arguments import ModelFolder
from monitor.cli.connection import connected
from monitor.cli.output import printable
from monitor.cli.process import check_writable, stop_on_signal
from monitor.core.errors import InputError
from monitor.stream.connection import Connection
from simulators.scenario import Filters


def _fault(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(metavar="FAULT", help=what)
    return option


@connected
def simulate(
    model: ModelFolder,
    out: Annotated[Path | None, typer.Option(metavar="READINGS", help="A .csv or .parquet file to write.")] = None,
    truth: Annotated[
        Path | None, typer.Option(metavar="JSON", help="Where to list the faults. Default: beside --out.")
    ] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="Of the first frame.")] = None,
    duration: Annotated[str | None, typer.Option(help="Such as 14d or 60s.")] = None,
    step: Annotated[str | None, typer.Option(help="Between frames, such as 15min, or a rate such as 60/s.")] = None,
    speed: Annotated[
        float | None, typer.Option(metavar="X", help="With --broker: times as fast as real time. Default: at once.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Fixes the model error, the noise and chosen faults.")] = 0,
    noise: Annotated[float, typer.Option(min=0, help="As a multiple of a good sensor's.")] = 1.0,
    model_error: Annotated[
        float, typer.Option(min=0, max=0.5, help="How far the real network may be from its file, as a share.")
    ] = 0.1,
    missing: Annotated[float, typer.Option(min=0, max=1, help="The share of values that are lost.")] = 0.0,
    load_scale: Annotated[float, typer.Option(min=0, help="Demand or load, as a multiple of the file's.")] = 1.0,
    load_ramp: Annotated[float, typer.Option(help="Added to --load-scale by the end.")] = 0.0,
    roughness: Annotated[
        float, typer.Option(min=0, max=3, help="Of a town's districts, pipes and sensors. 0 is a clean one.")
    ] = 1.0,
    demand_series: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Real hourly inflows, whose swings the districts follow.")
    ] = None,
    filters: Annotated[
        Filters, typer.Option(case_sensitive=False, help="The class of the PMUs' filters.")
    ] = Filters.NONE,
    leak: Annotated[list[str] | None, _fault("On a pipe; size in m3/h; its end is the repair.")] = None,
    shut: Annotated[list[str] | None, _fault("A pipe or valve is closed.")] = None,
    opening: Annotated[list[str] | None, _fault("A pipe or valve that the file has closed is opened.")] = None,
    setting_change: Annotated[list[str] | None, _fault("On a pressure valve; size in m added.")] = None,
    inflow: Annotated[list[str] | None, _fault("Unmetered water comes in at a pipe; size in m3/h.")] = None,
    draw: Annotated[list[str] | None, _fault("A hydrant runs at a pipe; size in m3/h.")] = None,
    recurring_use: Annotated[list[str] | None, _fault("The same for four hours of every day.")] = None,
    trip: Annotated[list[str] | None, _fault("A branch FROM-TO opens; its end is the reclosing.")] = None,
    open_end: Annotated[list[str] | None, _fault("A branch opens at one end.")] = None,
    line_fault: Annotated[list[str] | None, _fault("A short circuit opens a branch; its end is the reclosing.")] = None,
    failed_reclosing: Annotated[list[str] | None, _fault("The same, and a reclosing onto the fault.")] = None,
    single_pole: Annotated[list[str] | None, _fault("The same on one phase, which recloses after a second.")] = None,
    load_step: Annotated[list[str] | None, _fault("On a bus; size in MW.")] = None,
    generator_trip: Annotated[list[str] | None, _fault("On a bus.")] = None,
    short_circuit: Annotated[list[str] | None, _fault("On a bus; its end is the clearing.")] = None,
    stuck: Annotated[list[str] | None, _fault("A sensor repeats one value.")] = None,
    silent: Annotated[list[str] | None, _fault("A sensor reports nothing.")] = None,
    offset: Annotated[list[str] | None, _fault("A sensor or PMU clock jumps; size in its unit.")] = None,
    drift: Annotated[list[str] | None, _fault("A sensor drifts to that size.")] = None,
    gain: Annotated[list[str] | None, _fault("A sensor reads too high by that share.")] = None,
    connection: Connection | None = None,
) -> None:
    """Simulate a model's network to a file or a topic, and list the faults that it was given.

    A FAULT is an element, or `any`, followed by any of start, end, size and growth, as in
    `--leak p12,start=3d,size=10,growth=2d,end=9d`. Each option can be repeated.
    """
    from monitor.cli.scenarios import typed_scenario
    from simulators.output import describe, period, send, write_files
    from simulators.simulation import Simulation

    if out is None and connection is None:
        raise InputError("give --out READINGS or --broker HOST:PORT")
    if speed is not None and (out or not speed > 0):
        raise InputError("--speed is a number above zero, and paces what is sent to a broker")
    if not all(map(math.isfinite, (noise, roughness, load_scale, load_ramp))):
        raise InputError("--noise, --roughness, --load-scale and --load-ramp must be finite")
    check_writable(truth, inputs=[out])
    loaded = monitor.load(model)
    faults = {
        "leak": leak,
        "shut": shut,
        "opening": opening,
        "setting_change": setting_change,
        "inflow": inflow,
        "draw": draw,
        "recurring_use": recurring_use,
        "trip": trip,
        "open_end": open_end,
        "line_fault": line_fault,
        "failed_reclosing": failed_reclosing,
        "single_pole": single_pole,
        "load_step": load_step,
        "generator_trip": generator_trip,
        "short_circuit": short_circuit,
        "stuck": stuck,
        "silent": silent,
        "offset": offset,
        "drift": drift,
        "gain": gain,
    }
    scenario = typed_scenario(loaded.site, start, duration, step, faults, None if out else speed or math.inf)
    scenario = replace(scenario, seed=seed, noise=noise, model_error=model_error, missing=missing, filters=filters)
    scenario = replace(scenario, roughness=roughness, demand_series=demand_series)
    simulation = Simulation(loaded, replace(scenario, load_scale=load_scale, load_ramp=load_ramp))
    for fault in simulation.faults:
        typer.echo(printable(f"{describe(fault, loaded.site)}, {period(fault)}"))
    if out:
        write_files(simulation, out, truth)
    elif connection:
        send(simulation, connection, speed, truth, stop_on_signal())
