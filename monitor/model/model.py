"""A fitted model of one network."""

import hashlib
import os
from collections import deque
from copy import copy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monitor.core.arrays import Floats
from monitor.core.detector import Detector
from monitor.core.domain import Domain
from monitor.core.maps.assets import Assets
from monitor.core.reporting.district_figures import DistrictFigures
from monitor.core.runtime.packing import pack, unpack
from monitor.core.telemetry.readings import Readings
from monitor.core.telemetry.sensors import Site
from monitor.core.telemetry.table_format import TableFormat
from monitor.model.domains import domain_for
from monitor.model.results import Events
from monitor.model.store import read_model, write_model

if TYPE_CHECKING:
    import pandas as pd

    from monitor.core.files.readings_table import ReadingsSource
    from monitor.model.replaying import CommandsSource


@dataclass(frozen=True)
class _Data:
    """The content of a model's data file. The domain says which types the two parts have."""

    network: bytes
    parameters: bytes


@dataclass(frozen=True, eq=False)
class Model:
    """Made by `monitor.fit` or `monitor.load`. Nothing that is replayed through it changes it."""

    site: Site
    network: Any = field(repr=False)
    parameters: Any = field(repr=False)

    @classmethod
    def of(cls, site: Site, network: object, parameters: object) -> "Model":
        """Pass the parts through their stored form, so that a new model behaves exactly as it will once loaded."""
        return _unpacked(site, cls(site, network, parameters)._packed())

    @property
    def name(self) -> str:
        return self.site.name

    @property
    def domain(self) -> Domain[Any, Any]:
        return domain_for(self.site)

    @property
    def slow(self) -> bool:
        return self.domain.slow

    @cached_property
    def fingerprint(self) -> str:
        return _fingerprint(self.site, self._packed())

    def detector(self) -> Detector[Any]:
        return self.domain.detector(self.network, self.site, self.parameters)

    def with_format(self, table_format: TableFormat) -> "Model":
        """Give the same model, for tables of another format than it was fitted with."""
        model = copy(self)  # keeps the fingerprint that it was loaded with
        vars(model)["site"] = replace(self.site, table_format=table_format.over(self.site.table_format))
        return model

    def replay(
        self,
        readings: "ReadingsSource",
        *,
        commands: "CommandsSource | None" = None,
        state: str | os.PathLike[str] | None = None,
    ) -> Events:
        """Yield the events that a worker would emit for tables or a recording; `.to_frame()` makes a table of them.

        It starts from the fitted state, or goes on from the file `state` and writes that again at the end.
        """
        from monitor.model.replaying import replay  # pandas, which a worker doesn't need

        return Events(replay(self, readings, commands=commands, state=state))

    def districts(self, readings: "ReadingsSource") -> "pd.DataFrame":
        """Give each district's night flow, leakage and water balance for the readings' last week, the worst first."""
        import pandas as pd

        from monitor.model.replaying import Replay

        deque((run := Replay(self)).events(readings), maxlen=0)
        table = pd.DataFrame(run.status().districts, columns=[each.name for each in fields(DistrictFigures)])
        return table.astype(dict.fromkeys(table.columns[2:], float))

    def predict(self, readings: Readings) -> Floats:
        """Give each value of these frames as it would be with nothing wrong, in the sensors' own units."""
        scales = self.site.scales()
        return self.domain.predict(self.network, self.site, self.parameters, readings.scaled(scales)) / scales

    def report(self) -> dict[str, Any]:
        """Say what the fit found."""
        return self.domain.report(self.network, self.site, self.parameters)

    def assets(self) -> Assets:
        """Give the nodes, links and sensors with coordinates, which are laid out here if the file has none."""
        from monitor.core.maps.layout import drawn

        return drawn(self.domain.assets(self.network), self.site.sensors)

    def save(self, folder: str | os.PathLike[str]) -> None:
        write_model(Path(folder), self.site, self._packed())

    def _packed(self) -> bytes:
        return pack(_Data(pack(self.network), pack(self.parameters)))


def load(folder: str | os.PathLike[str]) -> Model:
    site, packed = read_model(Path(folder))
    model = _unpacked(site, packed)
    # Packed again by a later release, with its new fields, the model would seem refitted to its own checkpoints.
    vars(model)["fingerprint"] = _fingerprint(site, packed)
    return model


def _unpacked(site: Site, packed: bytes) -> Model:
    domain, data = domain_for(site), unpack(packed, _Data)
    return Model(site, unpack(data.network, domain.network_type), unpack(data.parameters, domain.parameter_type))


def _fingerprint(site: Site, packed: bytes) -> str:
    digest = hashlib.sha256(
        pack({name: getattr(site, name) for name in ("domain", "name", "timezone", "method", "sensors")})
    )
    digest.update(packed)
    return digest.hexdigest()[:32]
