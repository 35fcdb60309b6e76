"""Where more pressure sensors would best show leaks, and tell them from leaks elsewhere."""

from monitor.water.placement.placing import place

__all__ = ["place"]
