from datetime import timedelta
from typing import NamedTuple

import pytest

from rackpulse.analysis import efficiency, ports, recent
from rackpulse.analysis.nodes import SNAPSHOT_VIEWS, list_nodes, node_snapshot
from rackpulse.analysis.overview import present
from rackpulse.analysis.overview.heat import HEATS, heat_by_node
from rackpulse.model.catalogue import CPU, GPU
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import usage, with_jobs
from tests.support.samples import at, query
from tests.support.skewed import HOUR_S, YEAR_S, deliver, skew_alert, skewed
from tests.support.stored_alerts import firing, store_alerts

pytestmark = pytest.mark.slow

TICK_S, NOW_S = 5, 630
RIGHT, OLD = 30, 99
"""How busy the GPUs are, lately and earlier."""
VIEWS = [
    *("nodes", "_distinct_gpu", *present.VIEWS, *SNAPSHOT_VIEWS),
    *(*ports.VIEWS, *efficiency.VIEWS, *recent.VIEWS),
]


def ticks(node, first_s, last_s, ahead_s=0, util_pct=RIGHT, **envelope):
    """A job keeps 1 of its 4 cores busy."""
    for second in range(first_s, last_s + 1, TICK_S):
        fields = {"spool_id": node, "sequence": second // TICK_S, "gpu": {"util_pct": util_pct}} | envelope
        nic = {"state": "ACTIVE", "rate_mbps": util_pct * 1000}
        job = usage(second, f"job-{node}", user=node)
        cpu = {"busy_us": second * 10**6}
        yield skewed(with_jobs(second, job, node=node, tick_s=TICK_S, cpu=cpu, nic=nic, **fields), ahead_s)


def others(last_s=NOW_S):
    return [one for node in ("a", "b") for one in ticks(node, last_s - 150, last_s)]


class Seen(NamedTuple):
    as_of_s: float
    silent: list
    ahead_s: dict
    seen_s: float
    """Of the node `x`, as are the figures."""
    figures: dict
    reserved_cores: dict


def look(store, now_s=NOW_S):
    """What each page would show. A figure is None if it is shown as stale, or not at all."""
    now = at(now_s)
    with connect_views(store.folder, VIEWS) as views:
        cluster = present.present(views, list_nodes(views), now)
        clocks, [x] = cluster.clocks, [node for node in cluster.nodes if node["node"] == "x"]
        state = node_snapshot(views, "x", x["last_seen"], now, clocks.ahead("x"))
        listed = ports.list_ports(views, store, ports.past_ports(views, store, now), now)
        top = recent.stored_recent(views, "x", now)
        period = efficiency.choose_period(views, None, None, now)
        users = efficiency.report(views, period, "user").rows
        [gpu] = state.latest[GPU]
        figures = {
            "node": None if state.is_stale(gpu) else gpu["util_pct"],
            "heat": heat_by_node(views, HEATS["gpu_busy"], cluster).get("x", {}).get("GPU 0"),
            "fabric": next((port.rate_gbps for port in listed if port.node == "x"), None),
            "top": top.rows[GPU][-1]["util_pct"]
            if abs(top.ts - top.ahead - now).total_seconds() < 40
            else None,
        }
    return Seen(
        (cluster.as_of - at(0)).total_seconds(),
        cluster.silent,
        {node: ahead.total_seconds() for node in clocks.by_node if (ahead := clocks.ahead(node))},
        (x["seen_at"] - at(0)).total_seconds(),
        figures,
        {row["user"]: round(row["reserved_cores"], 6) for row in users},
    )


def live(now_s=NOW_S, **ahead_s):
    figures = dict.fromkeys(["node", "heat", "fabric", "top"], RIGHT)
    return Seen(now_s, [], ahead_s, now_s, figures, dict.fromkeys("abx", 4))


def dead(now_s, seen_s, **ahead_s):
    figures = dict.fromkeys(["node", "heat", "fabric", "top"])
    return Seen(now_s, ["x"], ahead_s, seen_s, figures, dict.fromkeys("ab", 4))


def briefly_off(ahead_s):
    """From a minute ahead, the last of the five is due at NOW_S."""
    return [*ticks("x", 550, 570, ahead_s, OLD), *ticks("x", 575, NOW_S)]


@pytest.mark.parametrize(
    ("ahead_s", "is_version_1"),
    [(60, False), (600, True), (8 * HOUR_S, False), (YEAR_S, True), (-8 * HOUR_S, False)],
)
def test_a_clock_that_was_put_right_leaves_no_trace(store, ahead_s, is_version_1):
    deliver(store, others() + briefly_off(ahead_s), is_version_1=is_version_1)
    store_alerts(store, skew_alert("x", ahead_s))  # It lingers.
    assert look(store) == live()
    assert query(store, "select last_seen, cores, gpus from nodes where node = 'x'") == [(at(NOW_S), 8, 1)]


def test_ticks_that_come_a_second_time_show_what_was_sent_last(store):
    deliver(store, [*others(), *ticks("x", 0, 400, 300, OLD), *ticks("x", 405, NOW_S)])
    assert look(store) == live()


@pytest.mark.parametrize(
    ("ahead_s", "has_alert", "is_version_1"),
    [
        (60, False, False),
        (8 * HOUR_S + 20, False, False),
        (YEAR_S, True, False),
        (-HOUR_S - 20, True, False),
        (600, False, True),
        (-YEAR_S, True, True),
    ],
)
def test_a_node_whose_clock_stays_wrong_is_live(store, ahead_s, has_alert, is_version_1):
    samples = [*others(), *ticks("x", 300, 395, util_pct=OLD), *ticks("x", 400, NOW_S, ahead_s)]
    deliver(store, samples, is_version_1=is_version_1)
    if has_alert:
        store_alerts(store, skew_alert("x", ahead_s))
    assert look(store) == live(x=ahead_s)


def test_old_samples_are_no_present_figures_until_a_rule_finds_the_clock_behind(store):
    deliver(store, [*others(), *ticks("x", 400, NOW_S, -HOUR_S)])
    assert look(store) == dead(NOW_S, NOW_S - HOUR_S)._replace(silent=[])  # They arrive, so it is delayed.


@pytest.mark.parametrize("is_version_1", [False, True])
@pytest.mark.parametrize("now_s", [HOUR_S, 8 * HOUR_S + 420])
def test_a_node_that_died_stays_dead_when_its_samples_come_due(store, now_s, is_version_1):
    samples = [*others(now_s), *ticks("x", 300, 395), *ticks("x", 400, 420, 8 * HOUR_S)]
    deliver(store, samples, is_version_1=is_version_1)
    evidence = {"last_sample_at": at(8 * HOUR_S + 420).isoformat()}
    store_alerts(store, firing("gone", "node_silent", 420, node="x", evidence=evidence))
    assert look(store, now_s) == dead(now_s, 420, x=8 * HOUR_S)


def test_a_node_that_died_after_its_clock_was_put_right_stays_dead(store):
    now_s = 8 * HOUR_S + 570
    deliver(store, others(now_s) + briefly_off(8 * HOUR_S))
    assert look(store, now_s) == dead(now_s, NOW_S)


def test_a_clock_that_is_ahead_silences_nobody_when_the_pipeline_stops(store):
    deliver(store, [*others(), *ticks("x", 400, NOW_S, 8 * HOUR_S)])
    for now_s in (HOUR_S, 8 * HOUR_S + NOW_S):
        assert look(store, now_s)[:4] == (NOW_S, [], {"x": 8 * HOUR_S}, NOW_S)


@pytest.mark.parametrize("restart", [{"spool_id": "new"}, {"boot_id": "restored with the same spool"}])
def test_a_node_that_starts_counting_again_is_followed(store, restart):
    again = list(ticks("x", 405, NOW_S, **restart))
    for number, one in enumerate(again):
        one.sequence = number
    deliver(store, [*others(), *ticks("x", 0, 400, 8 * HOUR_S, OLD), *again])
    assert look(store) == live()


@pytest.mark.parametrize("ahead_s", [-60, -YEAR_S, YEAR_S])
def test_the_processors_clock_changes_nothing(store, ahead_s):
    deliver(store, [*others(), *ticks("x", 400, NOW_S)], processor_ahead_s=ahead_s)
    assert look(store) == live()


@pytest.mark.parametrize("is_version_1", [False, True])
def test_a_reader_whose_clock_is_behind_sees_the_last_samples(store, is_version_1):
    deliver(store, [*others(), *ticks("x", 400, NOW_S)], is_version_1=is_version_1)
    now_s = NOW_S - 8 * HOUR_S
    assert look(store, now_s) == live(now_s, **dict.fromkeys("abx", 8 * HOUR_S))


def test_a_reader_whose_clock_is_ahead_blames_no_node(store):
    deliver(store, [*others(), *ticks("x", 400, NOW_S)])
    assert look(store, NOW_S + 8 * HOUR_S)[:3] == (NOW_S, [], {})


def followed(samples, arrivals_s):
    rows = recent.LiveRows()
    for one, second in zip(samples, arrivals_s, strict=True):
        rows.add(one)
        rows.note_arrival(at(second))
    return rows.recent()


@pytest.mark.parametrize("ahead_s", [60, 8 * HOUR_S, -HOUR_S])
def test_a_live_feed_tells_a_wrong_clock_and_forgets_it_once_it_is_right(ahead_s):
    wrong = list(ticks("x", 0, 20, ahead_s))
    assert followed(wrong, range(0, 21, TICK_S)).ahead == timedelta(seconds=ahead_s)
    after = followed([*wrong, *ticks("x", 25, 30)], range(0, 31, TICK_S))
    assert (after.ahead, [row["ts"] for row in after.rows[CPU]]) == (timedelta(), [at(25), at(30)])


def test_a_live_feed_takes_no_backlog_for_a_wrong_clock():
    assert not followed(list(ticks("x", 0, 100)), range(HOUR_S, HOUR_S + 21)).ahead
