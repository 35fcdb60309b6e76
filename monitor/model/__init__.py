"""The Python interface: fit a model of any domain, keep it, and replay readings through it."""

from monitor.model.model import Model, load

__all__ = ["Model", "load"]
