"""The detector protocol: readings and commands in, events out, with no I/O and no clock.

A domain subclasses `Detector` and fills in the hooks of `base.py`. The rest is the same for all domains: `frames.py`
takes readings, `operators.py` takes commands, and `snapshots.py` saves and resumes.
"""

from monitor.core.detector.frames import Detector, Monitored, Status

__all__ = ["Detector", "Monitored", "Status"]
