"""Districts, and the meters that measure what enters and leaves each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from monitor.core.arrays import Floats
from monitor.core.telemetry.sensors import Sensor, SensorKind

BETWEEN = ">"


@dataclass(frozen=True)
class District:
    name: str
    night_use_m3h: float | None = None
    """What customers draw in the hour of least flow, if it is known."""
    billed_m3d: float | None = None


class Metering:
    def __init__(
        self,
        districts: Sequence[District],
        sensors: int,
        meters: Mapping[int, tuple[str | None, str | None]],
        loggers: Mapping[int, str],
    ) -> None:
        """Both mappings are by sensor's column.

        `meters` has the districts that a positive flow leaves and enters, with None for anywhere else.
        `loggers` has the district of each pressure logger.
        """
        self.districts = tuple(districts)
        self.names = [district.name for district in districts]
        self.index = {name: place for place, name in enumerate(self.names)}
        incidence: Any = sparse.dok_array((len(districts), sensors), dtype=np.float32)
        for column, ends in meters.items():
            for name, sign in zip(ends, (-1, 1), strict=True):
                if name is not None:
                    incidence[self.index[name], column] += sign
        self._incidence = incidence.tocsr()
        self.loggers: dict[int, list[int]] = {}
        """The columns of each district's pressure loggers, if it has any."""
        for column, name in loggers.items():
            self.loggers.setdefault(self.index[name], []).append(column)

    @classmethod
    def of(cls, districts: Sequence[District], sensors: Sequence[Sensor]) -> "Metering":
        """From a sensor table whose elements are districts."""
        meters = {column: ends(sensor) for column, sensor in enumerate(sensors) if sensor.kind != SensorKind.PRESSURE}
        loggers = {column: sensor.element for column, sensor in enumerate(sensors) if column not in meters}
        return cls(districts, len(sensors), meters, loggers)

    def net_inflow(self, values: Floats) -> Floats:
        """From (..., sensors) to (..., districts), in m³/h. It is NaN while one of a district's meters has no value."""
        frames = values.reshape(-1, values.shape[-1])
        return np.asarray((self._incidence @ frames.T).T).reshape(*values.shape[:-1], len(self.names))

    def meters_of(self, district: int) -> list[int]:
        first, stop = self._incidence.indptr[district : district + 2]
        return [int(column) for column in self._incidence.indices[first:stop]]

    def districts_of(self, columns: Sequence[int]) -> list[int]:
        """Those whose inflow some of these meters measure."""
        entries = np.flatnonzero(np.isin(self._incidence.indices, columns))
        return sorted({int(row) - 1 for row in self._incidence.indptr.searchsorted(entries, "right")})


def ends(meter: Sensor) -> tuple[str | None, str | None]:
    """The districts that a positive flow leaves and enters."""
    if meter.kind == SensorKind.DEMAND:
        return meter.element, None
    source, _, target = meter.element.rpartition(BETWEEN)
    return source or None, target
