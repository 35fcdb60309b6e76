"""The domains that exist, and the files that belong to each. A domain's libraries load only when it is used."""

from importlib import import_module
from pathlib import Path
from typing import Any

from monitor.core.domain import Domain
from monitor.core.errors import InputError
from monitor.core.telemetry.sensors import Site

SUFFIXES = {".inp": "water", ".m": "power", ".json": "power", ".raw": "power", ".rawx": "power", ".zip": "power"}
NETWORK_FORMATS = "EPANET .inp, MATPOWER .m, pandapower .json, PSS/E .raw or a CGMES .zip"
DISTRICTS = "districts"
"""The method of a water model that has no network file."""


def domain_named(name: str) -> Domain[Any, Any]:
    if name not in SUFFIXES.values():  # it comes from a model's manifest, which must not choose what is imported
        raise InputError(f"there is no domain {name!r}")
    domain: Domain[Any, Any] = import_module(f"monitor.{name}.domain").DOMAIN
    return domain


def domain_for(site: Site) -> Domain[Any, Any]:
    return domain_without_network() if site.method == DISTRICTS else domain_named(site.domain)


def domain_without_network() -> Domain[Any, Any]:
    from monitor.districts.domain import DOMAIN

    return DOMAIN


def domain_of(network: Path) -> Domain[Any, Any]:
    if network.suffix.lower() not in SUFFIXES:
        raise InputError(f"{network} is not a network file: give {NETWORK_FORMATS}")
    return domain_named(SUFFIXES[network.suffix.lower()])
