"""Hand-made checks, judged by the default limits."""

from itertools import combinations

from rackpulse.analysis.checks.assessment import assess
from rackpulse.model.checks import Check, Measurement, Outline
from rackpulse.model.moments import microseconds
from rackpulse.model.settings import CheckThresholds
from tests.support.samples import at


def pairs(nodes, value_of, test="bandwidth", **fields):
    """`value_of` gives a pair's value, or None if it failed."""
    shared = {"ts_us": 0, "test": test, "device": "mlx5_0", "attempts": 3} | fields
    return [Measurement(node=a, peer=b, value=value_of(a, b), **shared) for a, b in combinations(nodes, 2)]


def judged(id, measurements, second=0, source="perftest", origin="measured", **outline):
    ts_us = microseconds(at(second))
    nodes = tuple(dict.fromkeys(node for one in measurements for node in one.nodes))
    whole = Outline(ts_us=ts_us, ended_us=ts_us, **{"nodes": nodes, "method": "made up"} | outline)
    check = Check(id=id, source=source, origin=origin, outline=whole, measurements=measurements)
    return assess(check, CheckThresholds())
