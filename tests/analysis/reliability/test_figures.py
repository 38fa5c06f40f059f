"""The expected values were computed apart from this project, for the public trace of InfiniteHBD."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.analysis.intervals import Interval
from rackpulse.analysis.reliability.figures import has_changed, measure, ranked
from tests.conftest import captured


def day(number):
    return datetime(2024, 3, 29, tzinfo=UTC) + timedelta(days=number)


def incident(node, since, until, cause="GPU"):
    ended_at = until and day(until)
    known = {
        "node": node,
        "cause": cause,
        "started_at": day(since),
        "ended_at": ended_at,
        "back_at": ended_at,
    }
    return known | {"stopped_jobs": [], "stopped_gpu_hours": 0, "down_gpus": None}


@pytest.fixture
def trace():
    began, incidents = {}, []
    for event in json.loads(captured("gpu/traces/fault_trace.json").read_text()):
        key = event["node_id"], *event["fault_type"].values()
        if event["event_type"] == "fault_start":
            began.setdefault(key, []).append(event["event_time"])
        else:
            incidents.append(incident(key[0], began[key].pop(0), event["event_time"], key[1]))
    return incidents


def test_the_public_fault_trace(trace):
    period = Interval(day(1), day(349))
    expected = {
        "node_days": 139_200,
        "failures": 584,
        "mtbf_node_days": 238.36,
        "cluster_mtbf_hours": 14.30,
        "mean_repair_hours": 132.84,
        "median_repair_hours": 20.39,
        "longest_repair_hours": 3143.13,
        "outages": 582,
        "down_node_days": 3231.32,
        "mttf_node_days": 233.62,
        "availability_pct": 97.68,
        "most_failures_in_5_min": 14,
        "most_nodes_down": 35,
    }
    figures = measure(trace, period, [period] * 400)
    assert {name: getattr(figures, name) for name in expected} == pytest.approx(expected, abs=0.0051)
    assert round(figures.failures_per_1000_node_days, 3) == 4.195

    hardware = measure(dict(ranked(trace, "cause"))["Hardware Failure"], period, [period] * 400)
    found = (
        hardware.failures,
        hardware.mtbf_node_days,
        hardware.mean_repair_hours,
        hardware.median_repair_hours,
    )
    assert found == pytest.approx((298, 467.11, 188.68, 32.57), abs=0.0051)
    repeats = [len(its) for _, its in ranked(trace, "node") if len(its) >= 5]
    assert (len(repeats), sum(repeats)) == (33, 211)


def test_downtime_is_shared_among_periods_and_an_open_failure_has_no_repair_time():
    incidents, nodes = [incident("a", 8, 13), incident("b", 19, None)], [Interval(day(0), day(20))] * 2
    first, second = (measure(incidents, Interval(day(n), day(n + 10)), nodes) for n in (0, 10))
    assert (first.failures, first.availability_pct, first.mean_repair_hours) == (1, 90, 120)
    assert (second.failures, second.availability_pct, second.mean_repair_hours) == (1, 80, None)
    assert second.down_gpu_hours is None  # Unknown is not zero.


@pytest.mark.parametrize(("before", "now", "is_change"), [(1, 4, False), (100, 115, False), (10, 30, True)])
def test_chance_is_not_called_a_trend(before, now, is_change):
    """The exact binomial test gives p = 0.38, 0.34 and 0.002."""
    period = Interval(day(0), day(10))
    figures = (
        measure([incident(str(n), 1, 2) for n in range(count)], period, [period] * 200)
        for count in (before, now)
    )
    assert has_changed(*figures) == is_change
