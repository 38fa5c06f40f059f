from tests.support.listening import Cluster
from tests.support.samples import at


def test_a_silent_node_with_a_job_is_critical_until_it_is_back():
    cluster = Cluster()
    assert cluster.run(60, silent=["n03"]) == []
    [alert] = cluster.run(3600, silent=["n03"])
    assert (alert.rule, alert.severity, alert.node, alert.jobs) == ("node_silent", "critical", "n03", ("7",))
    assert alert.started_at == at(60)
    assert [(one.id, one.state) for one in cluster.run(10)] == [(alert.id, "resolved")]


def test_a_node_without_jobs_has_ten_minutes_to_reboot():
    cluster = Cluster(jobs=())
    assert [one.severity for one in cluster.run(590, silent=["n03"])] == ["info"]
    assert [(one.severity, one.revision) for one in cluster.run(10, silent=["n03"])] == [("warning", 2)]


def test_an_outage_is_one_alert_and_a_node_that_stays_away_then_gets_its_own():
    cluster = Cluster(nodes=40)
    [outage] = cluster.run(20, silent=cluster.nodes[::2]) + cluster.run(600, silent=cluster.nodes)
    assert (outage.rule, outage.severity, outage.node) == ("pipeline_outage", "critical", None)
    assert outage.summary == "All 40 nodes fell silent together: n[01-40]"
    assert [(one.rule, one.state, one.node) for one in cluster.run(300, silent=["n09"])] == [
        ("pipeline_outage", "resolved", None),
        ("node_silent", "firing", "n09"),
    ]


def test_nodes_that_die_one_by_one_are_no_outage():
    cluster = Cluster()
    alerts = [one for count in (1, 2, 3, 4) for one in cluster.run(120, silent=cluster.nodes[:count])]
    assert [(one.rule, one.node) for one in alerts] == [("node_silent", node) for node in cluster.nodes[:4]]


def test_time_in_which_nobody_listened_is_not_silence():
    cluster = Cluster()
    cluster.second += 3600
    assert cluster.run(40, silent=cluster.nodes) + cluster.run(120) == []


def test_a_slow_tick_is_not_silence():
    assert Cluster(tick_s=120).run(1200) == []


def test_a_node_that_has_been_away_for_a_week_is_retired():
    cluster = Cluster()
    [alert] = cluster.run(120, silent=["n03"])
    cluster.second += 7 * 86_400
    [over] = cluster.run(120, silent=["n03"])
    assert (over.id, over.state, over.evidence["closed"]) == (alert.id, "resolved", "the node is retired")


def test_nodes_that_were_switched_off_together_take_no_part_in_a_later_outage():
    cluster = Cluster()
    [off] = cluster.run(600, silent=cluster.nodes[:3])
    firing, over = cluster.run(120, silent=cluster.nodes[:6]) + cluster.run(600, silent=cluster.nodes[:3])
    assert (firing.evidence["nodes"], over.state) == (["n04", "n05", "n06"], "resolved")
    assert off.id != firing.id == over.id
