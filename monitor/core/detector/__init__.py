"""The detector protocol: readings and commands in, events out, with no I/O and no clock."""

from monitor.core.detector.base import Detector, Monitored, Status

__all__ = ["Detector", "Monitored", "Status"]
