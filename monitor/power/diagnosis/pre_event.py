"""The grid as it stood before a change. None of it depends on the change, so it can be worked out ahead."""

from dataclasses import dataclass, field

import numpy as np

from monitor.core.arrays import Floats, Ints, Mask
from monitor.power.diagnosis.priors import Priors
from monitor.power.physics import flow
from monitor.power.physics.grid import Grid
from monitor.power.physics.operating_point import OperatingPoint, estimate
from monitor.power.physics.response import Response
from monitor.power.physics.switching_response import SwitchingResponse


@dataclass(frozen=True, eq=False)
class PreEventModel:
    channels: Ints
    buses: Ints
    point: OperatingPoint
    priors: Priors
    _responses: dict[bool, Response] = field(default_factory=dict)
    _switchings: dict[tuple[bool, bytes], SwitchingResponse] = field(default_factory=dict)
    _flow_spreads: dict[bytes, Floats] = field(default_factory=dict)

    def response(self, settled: bool) -> Response:
        if settled not in self._responses:
            self._responses[settled] = Response(self.point.grid, self.buses, settled)
        return self._responses[settled]

    def switching_response(self, settled: bool, branches: Ints) -> SwitchingResponse:
        if (listed := branches.tobytes()) not in self._flow_spreads:
            self._flow_spreads[listed] = self.point.flow_spread(branches)
        if (settled, listed) not in self._switchings:
            self._switchings[settled, listed] = SwitchingResponse(
                self.response(settled), branches, self._flow_spreads[listed]
            )
        return self._switchings[settled, listed]

    def drop_factors(self) -> None:
        for response in (self.point.response, *self._responses.values()):
            response.drop_factors()


class PreEventCache:
    """Builds the pre-event models of one grid, and keeps the latest for whoever asks the same again."""

    def __init__(self, case: Grid, buses: Ints) -> None:
        self.case, self.buses = case, buses
        self.clear()

    def clear(self) -> None:
        self._latest: dict[tuple[bytes, ...], PreEventModel | None] = {}

    def drop_factors(self) -> None:
        """See `Response.drop_factors`: the next call may come from another thread."""
        for pre_event in filter(None, self._latest.values()):
            pre_event.drop_factors()

    def pre_event(self, closed: Mask, before: Floats, heard: Ints, informative: Ints) -> PreEventModel | None:
        """The `heard` channels saw the change, and the `informative` ones among them are used."""
        if (key := tuple(each.tobytes() for each in (closed, before, heard, informative))) not in self._latest:
            self._latest = {key: self._build(closed, before, heard, informative)}
        return self._latest[key]

    def _build(self, closed: Mask, before: Floats, heard: Ints, informative: Ints) -> PreEventModel | None:
        grid, buses = flow.switched(self.case, closed), self.buses
        vanished = np.isfinite(before)
        vanished[heard] = False
        priors = Priors.usual(grid, buses[heard], buses[vanished])
        if not priors.usual_branches[grid.closed].any():
            return None
        return PreEventModel(
            informative, buses[informative], estimate(grid, buses[informative], before[informative]), priors
        )
