"""How each link's head loss changes with its flow, which EPANET uses but does not report.

Around a solution every link follows a power law, loss = constant + resistance · q · |q|^(exponent - 1).
The formulas are those of EPANET's `hydcoeffs.c`.
"""

import numpy as np

from monitor.core.arrays import Floats
from monitor.water.hydraulics import toolkit
from monitor.water.hydraulics.engine import Engine
from monitor.water.hydraulics.network import LinkKind, Network

GRAVITY = 9.81  # m/s²
WATER_VISCOSITY = 1.022e-6  # m²/s
# The slope of a power law vanishes with the flow. Slower water than this, in m/s, counts as this fast.
STAGNANT_VELOCITY = 0.02


class HeadLoss:
    def __init__(self, engine: Engine, network: Network) -> None:
        self._formula = int(toolkit.getoption(engine.project, toolkit.HEADLOSSFORM))
        self._viscosity = WATER_VISCOSITY * toolkit.getoption(engine.project, toolkit.SP_VISCOS)
        self._pipes = pipes = network.pipes
        self._lengths = network.lengths[pipes]
        self._diameters = network.diameters[pipes] / 1000
        self._roughness = engine.link_values(toolkit.ROUGHNESS)[pipes]
        self._minor_losses = engine.link_values(toolkit.MINORLOSS)[pipes]
        self.unit_flows = 3600 * np.pi / 4 * np.maximum(network.diameters / 1000, 0.01) ** 2
        """The m³/h that each link carries at 1 m/s."""
        pumps = np.flatnonzero(network.link_kinds == LinkKind.PUMP).tolist()
        self._pumps = {pump: _pump_curve(engine, pump) for pump in pumps}

    def slopes(self, flows: Floats, drops: Floats, factors: Floats, settings: Floats) -> tuple[Floats, Floats]:
        """Return d(loss)/d(flow) in m per m³/h, and the exponents, as if all links were open.

        `drops` are the heads lost, `factors` multiply pipes' friction, and `settings` hold pumps' speeds.
        """
        moving = self.moving(flows)
        exponents = np.full(len(flows), 2.0)
        slopes = 2 * np.abs(drops) / moving
        pipes, step = self._pipes, 1.01
        loss, further = (self._pipe_losses(moving[pipes] * more, factors[pipes]) for more in (1.0, step))
        exponents[pipes] = np.log(further / loss) / np.log(step)
        slopes[pipes] = exponents[pipes] * loss / moving[pipes]
        for pump, curve in self._pumps.items():
            slopes[pump], exponents[pump] = _pump_slope(curve, moving[pump], abs(drops[pump]), settings[pump])
        return slopes, exponents

    def moving(self, flows: Floats) -> Floats:
        """Return the flows' sizes in m³/h, but no less than at `STAGNANT_VELOCITY`."""
        return np.asarray(np.maximum(np.abs(flows), STAGNANT_VELOCITY * self.unit_flows))

    def _pipe_losses(self, flows: Floats, factors: Floats) -> Floats:
        """Return the m that each pipe loses, by Hazen-Williams, Chezy-Manning, or Darcy-Weisbach with Swamee-Jain."""
        diameters, roughness = self._diameters, self._roughness
        velocities = flows / self.unit_flows[self._pipes]
        velocity_heads = velocities**2 / (2 * GRAVITY)
        if self._formula == toolkit.HW:
            per_metre = 10.667 * (flows / 3600 / roughness) ** 1.852 / diameters**4.871
        elif self._formula == toolkit.CM:
            per_metre = 10.237 * (roughness * flows / 3600) ** 2 / diameters**5.333
        else:
            reynolds = velocities * diameters / self._viscosity
            turbulent = 0.25 / np.log10(roughness / 3700 / diameters + 5.74 / np.maximum(reynolds, 4000) ** 0.9) ** 2
            share = np.clip(reynolds / 2000 - 1, 0, 1)
            per_metre = (share * turbulent + (1 - share) * 64 / np.minimum(reynolds, 2000)) * velocity_heads / diameters
        return np.asarray(per_metre * self._lengths * factors + self._minor_losses * velocity_heads)


def _pump_curve(engine: Engine, pump: int) -> Floats | None:
    """Return the flows and heads, or nothing for a pump of constant power."""
    index = toolkit.getheadcurveindex(engine.project, pump + 1)
    if not index:
        return None
    curve = engine.curve(index)
    # EPANET extends a single point to a shut-off head of 4/3 of its own, and to no head at twice its flow.
    return curve * [[0, 1, 2], [4 / 3, 1, 0]] if curve.shape[1] == 1 else curve


def _pump_slope(curve: Floats | None, flow: float, lift: float, speed: float) -> tuple[float, float]:
    """Return -d(lift)/d(flow) and the exponent. EPANET fits a power law to three points, and joins more by lines."""
    if curve is None:
        return lift / flow, -1.0
    flows, heads = curve
    if len(flows) == 3 and flows[0] == 0:
        exponent = np.log((heads[0] - heads[2]) / (heads[0] - heads[1])) / np.log(flows[2] / flows[1])
        fall = speed**2 * (heads[0] - heads[1]) * (flow / speed / flows[1]) ** exponent
        return exponent * fall / flow, exponent
    segment = int(np.clip(flows.searchsorted(flow / speed), 1, len(flows) - 1))
    return speed * (heads[segment - 1] - heads[segment]) / (flows[segment] - flows[segment - 1]), 1.0
