"""Made-up checks, judged by the default limits."""

from itertools import combinations

from rackpulse.analysis.checks.assessment import assess
from rackpulse.config.check import CheckThresholds
from rackpulse.model.checks import Check, Measurement, Outline
from tests.support.jobs import epoch_us


def names(count):
    return [f"n{number}" for number in range(1, count + 1)]


def pairs(nodes, value_of, test="bandwidth", **fields):
    """`value_of` gives a pair's value, or None if it failed."""
    shared = {"ts_us": 0, "test": test, "device": "mlx5_0", "attempts": 3} | fields
    return [Measurement(node=a, peer=b, value=value_of(a, b), **shared) for a, b in combinations(nodes, 2)]


def matrix(count, usual=100.0, slow=None, **fields):
    """`slow` gives the values of some nodes and pairs."""
    slow = slow or {}
    return pairs(
        names(count), lambda *pair: next((slow[key] for key in (pair, *pair) if key in slow), usual), **fields
    )


def checked(measurements, second=0, earlier=(), links=None, **fields):
    """An assessed run, `second` seconds after the samples' start. `fields` may be its outline's too."""
    nodes = tuple(dict.fromkeys(node for one in measurements for node in one.nodes))
    of_outline = {name: fields.pop(name) for name in Outline.__struct_fields__ if name in fields}
    ts_us = epoch_us(second)
    outline = Outline(ts_us=ts_us, ended_us=ts_us, **{"nodes": nodes, "method": "made up"} | of_outline)
    defaults = {"id": f"run{second}", "source": "perftest", "origin": "measured"}
    check = Check(outline=outline, measurements=measurements, **defaults | fields)
    return assess(check, CheckThresholds(), earlier, links or {})


def judged(id, measurements, second=0, source="perftest", origin="measured", **outline):
    return checked(measurements, second, id=id, source=source, origin=origin, **outline)


def named(check):
    return [(one.rule.removeprefix("check_"), *one.nodes) for one in check.findings]
