import pytest

from tests.support.listening import Cluster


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
    assert cluster.run(600, ahead_s=dict.fromkeys(cluster.nodes[::2], -200)) == []


def test_the_processors_own_wrong_clock_blames_no_node():
    cluster = Cluster()
    assert cluster.run(600, ahead_s=dict.fromkeys(cluster.nodes, 500)) == []


def test_two_wrong_clocks_that_make_up_a_partition_are_no_lag():
    alerts = Cluster(nodes=5).run(600, ahead_s={"n02": -300, "n04": -600})
    assert [one.node for one in alerts] == ["n02", "n04"]
