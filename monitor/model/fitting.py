"""From a user's files to a model, or to advice on where to measure."""

import os
import re
import zoneinfo
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from monitor.core.domain import Domain, Placement
from monitor.core.errors import InputError
from monitor.core.files.names import Names
from monitor.core.files.readings_table import ReadingsSource, read_readings
from monitor.core.files.sensor_table import default_sensors, read_sensors
from monitor.core.files.tables import TableSource
from monitor.core.screening.sizes import usual_sizes
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Sensor, Site
from monitor.core.telemetry.table_format import TableFormat
from monitor.model.domains import DISTRICTS, domain_for, domain_of, domain_without_network
from monitor.model.model import Model
from monitor.model.networks import NetworkSource, network_file
from monitor.model.sources import tables_of
from monitor.model.store import check_destination, name_faults


@dataclass(frozen=True)
class UnfittedModel:
    """A network and its sensors, read and checked but not fitted."""

    site: Site
    network: Any


def fit(
    network: "NetworkSource | None" = None,
    *,
    sensors: "TableSource | None" = None,
    history: "ReadingsSource | None" = None,
    districts: "TableSource | None" = None,
    name: str | None = None,
    timezone: str | None = None,
    method: str | None = None,
    table_format: TableFormat | None = None,
    out: str | os.PathLike[str] | None = None,
) -> Model:
    """Fit a detector to a network and, if given, a history of its readings; save it in `out` if given.

    With no network, the sensors' elements are districts. A model that `out` holds already passes on its name, time
    zone and table format, by which its readings and checkpoints are known.
    """
    earlier = None if out is None else check_destination(Path(out))
    found = survey(network, sensors, name, timezone, method, districts, earlier)
    said = (table_format or TableFormat()).over(earlier.table_format if earlier else TableFormat())
    site, domain = replace(found.site, table_format=said), domain_for(found.site)
    if site.method in domain.learned_methods and not find_spec("torch"):
        raise InputError(
            f"fitting by the method {site.method!r} needs torch; install Mainsight with its extra [learning]"
        )
    past = Readings.empty(len(site.sensors)) if history is None else _history(history, site)
    with threadpool_limits(1):
        parameters = domain.fit(found.network, site, past)
        usual = usual_sizes(past if len(past) else domain.expected(found.network, site), site)
    model = Model.of(replace(site, usual_sizes=usual), found.network, parameters)
    if out is not None:
        model.save(out)
    return model


def survey(
    network: "NetworkSource | None",
    sensors: "TableSource | None" = None,
    name: str | None = None,
    timezone: str | None = None,
    method: str | None = None,
    districts: "TableSource | None" = None,
    earlier: Site | None = None,
) -> UnfittedModel:
    """Read and check the inputs of `fit`, and report all their faults at once."""
    with nullcontext() if network is None else network_file(network) as path:
        domain = domain_of(path) if path else domain_without_network()
        if earlier and earlier.domain == domain.name:
            name, timezone = earlier.name if name is None else name, timezone or earlier.timezone
        if name is None:
            name = path.stem.strip(" .") if path else DISTRICTS
        method = domain.methods[0] if method is None else method.lower()
        zone, faults = _zone(timezone or "UTC")
        faults += name_faults(name)
        if method not in domain.methods:
            faults.append(f"the method {method!r} is not one of {', '.join(domain.methods)} for {domain.name}")
        if path and districts is not None:
            faults.append("a table of districts is for a model with no network file")
        with _together(faults):
            parsed, listed = _network(domain, path, sensors) if path else _districts(sensors, districts)
    return UnfittedModel(Site(domain.name, name, zone, method, listed), parsed)


def place(network: NetworkSource, count: int, *, sensors: "TableSource | None" = None) -> Placement:
    """Choose where to add `count` sensors to those that exist."""
    if count < 0:
        raise InputError(f"the count of sensors to add is {count}, and can't be negative")
    with network_file(network) as path:
        domain = domain_of(path)
        parsed = domain.read_network(path)
    existing = () if sensors is None else read_sensors(sensors, domain.catalogue(parsed))
    with threadpool_limits(1):
        return replace(domain.place(parsed, existing, count), existing=existing)


def _network(domain: Domain[Any, Any], path: Path, sensors: "TableSource | None") -> tuple[Any, tuple[Sensor, ...]]:
    parsed = domain.read_network(path)
    catalogue = domain.catalogue(parsed)
    return parsed, default_sensors(catalogue) if sensors is None else read_sensors(sensors, catalogue)


def _districts(sensors: "TableSource | None", uses: "TableSource | None") -> tuple[Any, tuple[Sensor, ...]]:
    from monitor.districts.domain import Network
    from monitor.districts.tables import read_districts

    if sensors is None:
        raise InputError("give a network file, or else a table of sensors whose elements are districts")
    districts, listed = read_districts(sensors, uses)
    return Network.of(districts, listed), listed


def _history(source: ReadingsSource, site: Site) -> Readings:
    history = Readings.join(
        [Readings.empty(len(site.sensors)), *read_readings(tables_of(source, site), site, "history")]
    )
    history = history.scaled(site.scales())
    if np.isnan(history.values).all():
        raise InputError("the history holds no values; leave it out to fit from the network file alone")
    return history


def _zone(typed: str) -> tuple[str, list[str]]:
    # Many SCADA systems keep standard time all year. IANA names those zones with the sign reversed.
    if offset := re.fullmatch(r"(?:UTC|GMT)? ?([-+]\d\d?)(?::?00)?", typed.strip().upper()):
        typed = f"Etc/GMT{-int(offset[1]):+d}"
    zones = Names(["UTC"] if typed == "UTC" else zoneinfo.available_timezones())
    if zone := zones.find(typed):
        return zone, []
    return "UTC", [
        f"the time zone {typed!r} is not a name such as Europe/Paris, nor whole hours such as UTC+1{zones.hint(typed)}"
    ]


@contextmanager
def _together(faults: list[str]) -> Iterator[None]:
    """Report the faults found so far along with those of the files that are read inside."""
    try:
        yield
    except InputError as error:
        if not faults:
            raise
        faults += [f"{error.summary}: {fault}" for fault in error.faults] or [error.summary]
    if faults:
        raise InputError("the model can't be fitted", faults)
