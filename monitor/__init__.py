"""Mainsight: an event-driven monitor for water and power networks.

`fit` makes a model from a network file, `load` opens a saved one, and `Model.replay` turns readings into events.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from monitor.core.errors import InputError, InputWarning
from monitor.core.telemetry.table_format import TableFormat

if TYPE_CHECKING:
    from monitor.core.reporting.events import Event
    from monitor.model.drafting import draft_sensors
    from monitor.model.fitting import fit, place
    from monitor.model.model import Model, load

__all__ = ["Event", "InputError", "InputWarning", "Model", "TableFormat", "draft_sensors", "fit", "load", "place"]

_HOMES = {
    "Event": "core.reporting.events",
    "Model": "model.model",
    "load": "model.model",
    "draft_sensors": "model.drafting",
    "fit": "model.fitting",
    "place": "model.fitting",
}


def __getattr__(name: str) -> object:
    # Loaded on first use, so that `mainsight --help` doesn't wait for NumPy and pandas.
    if name in _HOMES:
        return getattr(import_module(f"monitor.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
