"""Made-up checks."""

from itertools import combinations

from rackpulse.analysis.checks.assessment import assess
from rackpulse.model.checks import Check, Measurement, Outline
from rackpulse.model.settings import CheckThresholds
from tests.support.jobs import epoch_us


def names(count):
    return [f"n{number}" for number in range(1, count + 1)]


def matrix(count, usual=100.0, slow=None, *, test="bandwidth", **fields):
    """All pairs. `slow` gives the values of some nodes and pairs, and None fails."""
    rows = []
    for order, pair in enumerate(combinations(names(count), 2)):
        value = next(((slow or {})[key] for key in (pair, *pair) if key in (slow or {})), usual)
        row = {"ts_us": epoch_us(order), "test": test, "device": "mlx5_0", "attempts": 3} | fields
        rows.append(
            Measurement(node=pair[0], peer=pair[1], value=value() if callable(value) else value, **row)
        )
    return rows


def checked(measurements, second=0, earlier=(), links=None, *, is_complete=True, **fields):
    """An assessed run, which ended `second` seconds after the samples' start."""
    nodes = tuple(dict.fromkeys(node for one in measurements for node in one.nodes))
    ts_us = epoch_us(second)
    outline = Outline(ts_us=ts_us, ended_us=ts_us, nodes=nodes, method="made up", is_complete=is_complete)
    defaults = {"id": f"run{second}", "source": "perftest", "origin": "measured"}
    check = Check(outline=outline, measurements=measurements, **defaults | fields)
    return assess(check, CheckThresholds(), earlier, links or {})


def named(check):
    return [(one.rule.removeprefix("check_"), *one.nodes) for one in check.findings]
