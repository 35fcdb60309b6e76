"""A detector's state, and the hooks that a domain fills in."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from monitor.core.arrays import Mask
from monitor.core.clock import Micros
from monitor.core.commands import FieldNews, PlannedWork, Setting
from monitor.core.detector.journal import Journal
from monitor.core.errors import InputError
from monitor.core.reporting.anomalies import Anomaly, AnomalyBook
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.screening.health import Patience
from monitor.core.screening.screens import Screens
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site

Memory = TypeVar("Memory")


class DetectorBase(ABC, Generic[Memory]):
    """All that a subclass must remember lives in `memory`, a dataclass of plain values and arrays.

    Anything else on the instance must follow from the model and `memory`, bit for bit. BLAS rounds differently for
    different shapes, so learn in blocks that event time fixes.
    """

    backfill_span: ClassVar[Micros] = 0
    """How much older than the latest frame a value may be, and still be of use to `backfill`."""
    memory_format: ClassVar[int] = 1
    """Raise it when `memory` changes its layout. An older snapshot then keeps its anomalies, by way of `_adopt`."""

    def __init__(self, site: Site, patience: Patience, memory: Memory) -> None:
        self.site = site
        self.memory = memory
        self.journal = Journal(AnomalyBook(site.source))
        self._screens = Screens(site, patience, self.backfill_span)

    @property
    def book(self) -> AnomalyBook:
        return self.journal.book

    @property
    def local_works(self) -> Sequence[PlannedWork]:
        """Planned work on some elements: announced, under way, or ended in the last 60 days."""
        return self.journal.local_works

    @abstractmethod
    def _observe(self, readings: Readings) -> None:
        """Test one or more new frames, and write to `book` with the time of the frame that decided.

        Values are in inside units, and NaN where missing, stuck or in a wrong unit.
        Planned work shows as a gap in time.
        """

    @abstractmethod
    def _forget(self, subject: str) -> None:
        """Take an anomaly out of the model, because an operator says that it is repaired."""

    @abstractmethod
    def _statistics(self) -> dict[str, float]: ...

    def _backfill(self, readings: Readings) -> None:
        """Use late values, which are in inside units. Write to `book` only with the time `journal.time`."""

    def _hear(self, news: FieldNews) -> None:
        """Use what was learned in the field, or raise an `InputError` before changing anything.

        The subject is open and the sensor exists. Write to `book` only with the time `journal.time`. Afterwards a
        `Legitimate` anomaly and the faults of a `Swapped` sensor go to `_forget` and are cleared, if still open.
        """
        if isinstance(news, Setting):
            raise InputError(f"{self.site.name} has nothing to set; announce planned work instead")

    def _check_elements(self, names: Sequence[str]) -> None:
        """Raise an `InputError` unless a crew or planned work can name all of these."""

    def _adopt(self, anomalies: Sequence[Anomaly]) -> Collection[str]:
        """Go on with open anomalies that another model raised, and return the subjects of those that this one can.

        `memory` is as fitted, and `journal` is the earlier detector's. The others are cleared as `model_replaced`.
        """
        return ()

    def _districts(self) -> Sequence[DistrictFigures]:
        return ()

    def _check_switch(self, element: str) -> None:
        """Raise an `InputError` unless the element can be switched."""
        raise InputError(f"{self.site.name} has nothing to switch; announce planned work instead")

    def _switch(self, element: str, closed: bool, time: Micros) -> bool | None:
        """Set an element's state, between the frames before `time` and the rest. Return whether it was closed before.

        None stands for the opposite of `closed`.
        """
        raise NotImplementedError

    def _rebuild(self) -> None:
        """Work out again what follows from a `memory` that was just restored."""

    def _resting(self, readings: Readings) -> Mask | None:
        """Mark the values that may rightly repeat for any time, such as the level of a full tank."""
        return None

    def _one_blas_thread(self) -> AbstractContextManager[object]:
        """More threads would round differently. Setting the limit takes time, so it is skipped where it holds."""
        blas = _blas(self.site.domain)
        return blas.limit(limits=1) if any(each.num_threads != 1 for each in blas.lib_controllers) else nullcontext()


@cache
def _blas(_domain: str) -> Any:
    """Find the BLAS libraries once for each domain, since a domain may load its own."""
    return ThreadpoolController().select(user_api="blas")
