"""Exact changes of a grid's angles, and the classifier that some PMUs would make of them."""

from dataclasses import replace

import numpy as np

from monitor.power.diagnosis.classifier import Classifier
from monitor.power.diagnosis.likelihood import Change
from monitor.power.diagnosis.pre_event import PreEventCache
from monitor.power.physics import flow
from monitor.power.physics.angles import relative
from monitor.power.physics.response import MACHINE_REACTANCE
from simulators.power_dynamics import Circuit, Machines

NOISE = np.radians(0.01)
TWO_BUSES = """function mpc = two
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
  1 3  20 0 0 0 1 1 0 0 1 1.1 0.9;
  2 2 150 0 0 0 1 1 0 0 1 1.1 0.9;
];
mpc.gen = [
  1  0 0 300 -300 1 100 1 400 0;
  2 50 0 300 -300 1 100 1 300 0;
];
mpc.branch = [
  1 2 0.005 0.06 0 0 0 0 0 0 1;
];
"""


def places(grid, *lines):
    return tuple(sorted(grid.branches.index(line) for line in lines))


def toggled(grid, *lines):
    """The grid with these lines switched, and its old voltages."""
    return replace(grid, closed=grid.closed ^ np.isin(grid.branches, lines))


def voltages_at_the_instant(before, after, shorted=(), reactance=MACHINE_REACTANCE):
    machines = Machines(reactance * np.ones(len(before.buses)), np.ones(len(before.buses)))
    return Circuit(after, machines, shorted).voltages(Circuit(before, machines).emf)


def at_the_instant(before, after, **options):
    return np.angle(voltages_at_the_instant(before, after, **options) / before.voltage)


def once_settled(before, after):
    return relative(np.angle(flow.solve(after).voltage / before.voltage), before.islands())


def change_of(angles, noise=NOISE, **options):
    return Change(angles, (noise**2 * np.eye(len(angles)),), **options)


def classifier(grid, angles, pmus=None, noise=NOISE, **options):
    """`angles` holds the change at every bus, of which the `pmus` are seen."""
    buses = grid.bus_indices(pmus or grid.buses)
    change, hints = change_of(angles[buses], noise, **options), np.zeros(len(grid.branches))
    return Classifier.of(PreEventCache(grid, buses), grid.closed, np.angle(grid.voltage[buses]), change, hints)


def leader(verdict):
    return verdict.explanations[0].cause, verdict.explanations[0].elements


def calls_of(monkeypatch, owner, name):
    """Return a list that gains the arguments of each call from now on."""
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args, **options: calls.append(args) or function(*args, **options))
    return calls
