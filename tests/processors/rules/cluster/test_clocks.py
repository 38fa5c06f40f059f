import pytest

from rackpulse.processors.rules.cluster.backlogs import Backlog
from tests.support.listening import Cluster
from tests.support.samples import at

YEAR_S = 365 * 86_400


@pytest.mark.parametrize("ahead_s", [45, -45, 86_400, -3600])
def test_a_wrong_clock_is_one_warning_until_it_is_set(ahead_s):
    cluster = Cluster()
    [alert] = cluster.run(600, ahead_s={"n04": ahead_s})
    assert (alert.rule, alert.node, alert.evidence["ahead_s"]) == ("clock_skew", "n04", ahead_s)
    assert [(one.id, one.state) for one in cluster.run(130)] == [(alert.id, "resolved")]


def test_a_backlog_that_shrinks_is_no_skew():
    cluster = Cluster()
    assert [
        one for behind_s in range(3000, 0, -30) for one in cluster.run(10, ahead_s={"n04": -behind_s})
    ] == []


def test_a_partition_that_lags_is_no_skew():
    cluster = Cluster()
    assert (
        cluster.run(600, ahead_s=dict.fromkeys(cluster.nodes[::2], -200), backlogs={"0": Backlog(200)}) == []
    )


@pytest.mark.parametrize("nodes", [3, 4])
def test_two_clocks_that_are_behind_alike_and_alone_in_their_partition_are_named(nodes):
    alerts = Cluster(nodes).run(600, ahead_s={"n01": -3600, "n03": -3600})
    assert [(one.node, one.evidence["ahead_s"]) for one in alerts] == [("n01", -3600), ("n03", -3600)]


@pytest.mark.parametrize("nodes", [1, 8])
@pytest.mark.parametrize("own_ahead_s", [-60, 60, 8 * 3600, YEAR_S, -YEAR_S])
def test_the_processors_own_wrong_clock_is_one_warning_in_the_nodes_time(nodes, own_ahead_s):
    cluster = Cluster(nodes)
    [alert] = cluster.run(600, own_ahead_s=own_ahead_s)
    assert (alert.rule, alert.node, alert.evidence["ahead_s"]) == ("clock_skew", None, own_ahead_s)
    [over] = cluster.run(600)
    assert (over.id, over.state) == (alert.id, "resolved")
    assert at(60) < over.started_at < at(160) and at(660) < over.resolved_at < at(860)


@pytest.mark.parametrize("own_ahead_s", [-60, YEAR_S, -YEAR_S])
def test_the_processors_wrong_clock_neither_ends_a_silence_nor_brings_back_a_retired_node(own_ahead_s):
    cluster = Cluster()
    cluster.second += 8 * 86_400
    [silent] = cluster.run(10, silent=["n08"]) + cluster.run(120, silent=["n07", "n08"])
    alerts = cluster.run(900, ["n07", "n08"], own_ahead_s=own_ahead_s) + cluster.run(900, ["n07", "n08"])
    assert (silent.node, {alert.rule for alert in alerts}) == ("n07", {"clock_skew"})


def test_a_step_of_the_processors_clock_is_no_silence_of_a_node_with_a_long_tick():
    cluster = Cluster()
    cluster.samples["slow"] = cluster.samples["n01"]._replace(tick_ms=60_000)
    assert cluster.run(50) + cluster.run(20, own_ahead_s=75) == []


def test_two_wrong_clocks_that_make_up_a_partition_are_no_lag():
    alerts = Cluster(nodes=5).run(600, ahead_s={"n02": -300, "n04": -600})
    assert [one.node for one in alerts] == ["n02", "n04"]


def test_a_clock_that_is_stepped_again_gets_a_new_figure():
    cluster = Cluster()
    alerts = cluster.run(120, ahead_s={"n04": 60}) + cluster.run(120, ahead_s={"n04": -3600})
    assert [(one.revision, one.evidence["ahead_s"]) for one in alerts] == [(1, 60), (2, -3600)]


def test_the_rules_time_is_right_as_soon_as_the_processors_is_even_before_any_node_is_heard():
    cluster = Cluster()
    cluster.run(120, own_ahead_s=YEAR_S)
    [outage] = cluster.run(80, silent=cluster.nodes)
    assert (outage.rule, outage.updated_at) == (
        "pipeline_outage",
        at(180 + 70),
    )  # The first round after 61 s.


def lagging(seconds):
    return dict.fromkeys("01", Backlog(seconds))


@pytest.mark.parametrize(("slow_s", "tick_s"), [(35, 1), (60, 30), (90, 60)])
def test_the_alert_of_a_processor_that_was_a_little_slow_resolves(slow_s, tick_s):
    cluster = Cluster(tick_s=tick_s)
    alerts = cluster.run(600, own_ahead_s=-slow_s, backlogs=lagging(10)) + cluster.run(
        300, backlogs=lagging(10)
    )
    assert [(one.rule, one.state) for one in alerts] == [("clock_skew", "firing"), ("clock_skew", "resolved")]


def test_clocks_that_are_far_off_are_named_while_storing_lags():
    cluster = Cluster(4)
    ahead_s = dict.fromkeys(cluster.nodes, -30) | {"n01": -3630, "n03": -3630}
    assert [one.node for one in cluster.run(600, ahead_s=ahead_s, backlogs=lagging(35))] == ["n01", "n03"]


def test_spools_that_drain_slowly_into_a_backlog_are_no_wrong_clock():
    cluster = Cluster()
    for lag_s in range(10, 600, 10):
        ahead_s = dict.fromkeys(cluster.nodes, -18_000 + lag_s // 5)
        assert cluster.run(10, ahead_s=ahead_s, backlogs=lagging(lag_s)) == []


def test_a_processors_clock_at_the_limit_delays_no_alert_of_a_silence():
    cluster = Cluster()
    cluster.run(10, own_ahead_s=-29)
    alerts = [one for turn in range(7) for one in cluster.run(10, ["n03"], own_ahead_s=-29 - turn % 2 * 2)]
    assert [(one.rule, one.node) for one in alerts] == [("node_silent", "n03")]


@pytest.mark.parametrize("lag_s", [10, 45])
def test_a_node_that_shares_the_processors_wrong_time_does_not_turn_the_blame_on_the_others(lag_s):
    alerts = Cluster(6).run(600, ahead_s={"n06": YEAR_S}, own_ahead_s=YEAR_S, backlogs=lagging(lag_s))
    assert [(one.node, one.evidence["ahead_s"]) for one in alerts] == [(None, YEAR_S), ("n06", YEAR_S)]
    assert all(one.started_at < at(660) for one in alerts)


@pytest.mark.parametrize("lag_s", [35, 60, 110])
def test_a_slow_processor_does_not_blame_the_nodes_whose_partition_lags_less(lag_s):
    cluster = Cluster()
    late = dict.fromkeys(cluster.nodes[::2], -lag_s)
    alerts = cluster.run(600, ahead_s=late, own_ahead_s=-60, backlogs={"0": Backlog(lag_s), "1": Backlog(10)})
    assert [one.node for one in alerts if one.node] == []


def test_a_clock_a_minute_ahead_is_named_while_storing_lags():
    cluster = Cluster()
    ahead_s = dict.fromkeys(cluster.nodes, -40) | {"n04": 60}  # Only the others' samples are late.
    [alert] = cluster.run(600, ahead_s=ahead_s, backlogs=lagging(45))
    assert (alert.node, alert.evidence["ahead_s"]) == ("n04", 60)


def test_a_clock_that_was_far_off_is_seen_to_be_right_while_storing_lags():
    cluster = Cluster()
    late = dict.fromkeys(cluster.nodes, -40)
    alerts = cluster.run(120, ahead_s={"n04": -3600}) + cluster.run(200, ahead_s=late, backlogs=lagging(90))
    assert [(one.node, one.state) for one in alerts] == [("n04", "firing"), ("n04", "resolved")]
