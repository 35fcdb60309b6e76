"""The change of the angles that the switching of some branches would cause. It does not depend on the readings."""

import numpy as np

from monitor.core.arrays import Floats, Ints
from monitor.power.physics.response import Response

FLOW_ERROR = 0.05  # of a branch's power, beyond the uncertainty of the operating point
SETTLED_FLOW_ERROR = 0.12  # the same once settled, when the load may have moved and the answer is less linear
JOINING_ERROR = 0.2  # for a branch between two islands, which slip
REACTIVE_ERROR = 0.2  # likewise for its reactive power, which angles say little about


class SwitchingResponse:
    """A case is a row of places in `branches`, which switch together."""

    def __init__(self, response: Response, branches: Ints, flow_spread: Floats) -> None:
        """`flow_spread` is the standard deviation of each branch's active power at the operating point."""
        self.response, self.branches = response, branches
        unknowns, places = np.unique(response.terminals(branches), return_inverse=True)
        self._places = places.reshape(-1, 4)
        self._columns = response.columns(unknowns)
        self._inverse, self._seen = self._columns[unknowns], response.sensitivity[:, unknowns]
        self.powers = response.powers[branches, 0]
        size, error = np.abs(self.powers), SETTLED_FLOW_ERROR if response.settled else FLOW_ERROR
        active = np.hypot(np.where(response.joining[branches], JOINING_ERROR * size, flow_spread), error * size)
        self.spreads = np.column_stack([active, REACTIVE_ERROR * np.hypot(size, active)])
        """(branches, 2): of the P and the Q that each carries."""
        each = np.arange(len(branches))[:, None]
        self._alone = self._solve(each)
        self.singles = self.signatures(each)

    def signatures(self, cases: Ints) -> Floats:
        """Return (channels, cases), to first order."""
        weights = np.zeros((len(cases), len(self._inverse)))
        np.add.at(weights, (np.arange(len(cases))[:, None], self._terminals(cases)), self.injections(cases)[0])
        return np.asarray(self._seen @ weights.T)

    def columns(self, case: Ints) -> Floats:
        """Return those of J⁻¹ at the terminals."""
        return self._columns[:, self._places[case].ravel()]

    def injections(self, cases: Ints) -> tuple[Floats, Floats]:
        """As `Response.switching`."""
        if cases.shape[1] > 1:
            return self._solve(cases)
        return self._alone[0][cases[:, 0]], self._alone[1][cases[:, 0]]

    def _solve(self, cases: Ints) -> tuple[Floats, Floats]:
        places = self._terminals(cases)
        return self.response.switching(self.branches[cases], self._inverse[places[:, :, None], places[:, None, :]])

    def _terminals(self, cases: Ints) -> Ints:
        return self._places[cases].reshape(len(cases), 4 * cases.shape[1])
