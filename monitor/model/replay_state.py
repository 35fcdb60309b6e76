"""The file in which `replay` keeps its state from one day's readings to the next."""

from dataclasses import dataclass, field
from pathlib import Path

from monitor.core.clock import Micros
from monitor.core.errors import InputError
from monitor.core.runtime.atomic import replacing
from monitor.core.runtime.packing import seal, unseal
from monitor.stream.pipeline.backfill import Backfill

MAGIC, VERSION = b"MSRS", 1


@dataclass
class ReplayState:
    source: str
    fingerprint: str
    sensors: list[str]
    detector: bytes = b""
    backfill: Backfill = field(default_factory=Backfill)
    """Which recent values have been used, so that an export that overlaps adds only what is new."""
    obeyed: list[tuple[Micros, bytes]] = field(default_factory=list)
    waiting: list[tuple[Micros, bytes]] = field(default_factory=list)
    """Both hold commands in their JSON form, with their times. Those that wait are later than the latest reading."""

    @classmethod
    def read(cls, path: Path) -> "ReplayState | None":
        """Return None if there is no file yet."""
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"the state {path} must be a file in a folder that exists")
        if not path.exists():
            return None
        if (state := unseal(path.read_bytes(), MAGIC, VERSION, cls)) is None:
            raise InputError(f"{path} is damaged, or no state of `replay`; it has been left as it is")
        return state

    def write(self, path: Path) -> None:
        with replacing(path) as draft:
            draft.write_bytes(seal(self, MAGIC, VERSION))
