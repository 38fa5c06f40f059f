from rackpulse.analysis.checks.findings import LinkRate
from rackpulse.config.alerts import AlertSettings, SilenceSettings
from rackpulse.model.checks import CheckFinding
from rackpulse.processors.rules.backtest import backtest
from rackpulse.processors.rules.cluster.checks import CheckState, judge_check
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.tables.checks import store_checks
from tests.support.jobs import epoch_us
from tests.support.matrices import checked, matrix, names
from tests.support.samples import query

SLOW = {"n2": 50}


def states(*checks):
    """Of the revisions that each check makes."""
    state = CheckState()
    return [[one.alert.state for one in judge_check(check, state, Responses([]))] for check in checks]


def test_a_finding_fires_once_through_restarts_and_sweeps_until_a_check_clears_it(site):
    store_checks(site.store, [checked(matrix(5, slow=SLOW), 0)])
    [alert] = site.round(10)
    assert (alert.node, alert.device, alert.severity) == ("n2", "mlx5_0", "critical")
    assert (alert.evidence["check_id"], alert.evidence["value"], alert.evidence["threshold"]) == (
        "run0",
        50,
        97,
    )
    site.restart_leader()
    for second in (80, 150, 220):
        site.round(second)
    store_checks(site.store, [checked(matrix(5), 300)])
    site.round(310)
    assert site.story("check_slow_node") == [["firing", "resolved"]]


def test_the_command_stores_alerts_without_a_processor_and_one_that_runs_publishes_them(site):
    site.round(0)
    store_checks(site.store, [checked(matrix(5, slow=SLOW), 5)])
    site.new_leader().store_check_alerts(epoch_us(6))
    assert query(site.store, "select node, state from alerts") == [("n2", "firing")]
    site.round(10)
    assert site.story("check_slow_node") == [["firing"]]


def test_an_alert_that_no_check_looks_at_again_ends_after_a_week(site):
    store_checks(site.store, [checked(matrix(5, slow=SLOW), 0)])
    assert [len(site.round(days * 86_400 + 1)) for days in (0, 6, 7, 8)] == [1, 0, 1, 0]
    assert site.topic[-1].evidence["closed"] == "no check has looked at it since"


def test_silenced_and_imported_findings_reach_nobody_but_a_backtest(site):
    site.configure(silences=(SilenceSettings(nodes="n2"),))
    imported = checked(matrix(5, slow={"n4": 50}), 1, origin="imported", source="clusterkit")
    store_checks(site.store, [checked(matrix(5, slow=SLOW), 0), imported])
    assert site.round(10) == []
    assert query(site.store, "select node, silenced from alerts") == [("n2", True)]
    assert [one.node for one in backtest(site.store.folder, AlertSettings())] == ["n2", "n4"]


def test_only_the_same_test_with_a_good_enough_result_clears_a_node():
    assert states(
        checked(matrix(5, slow=SLOW), 0),
        checked([one for one in matrix(5) if "n2" not in one.nodes], 1),
        checked(matrix(5), 2, source="tcp"),
        checked(matrix(5, device="mlx5_1"), 3),
        checked(matrix(2, 50), 4),  # With one partner it is the usual, but no better.
        checked(matrix(5), -1),  # It came late.
        checked(matrix(2, 99), 5),
    ) == [["firing"], [], [], [], [], [], ["resolved"]]


def test_a_pair_is_cleared_only_by_its_own_measurement(site):
    others = [one for one in matrix(5) if one.nodes != ("n1", "n4")]
    for second, rows, told in [
        (0, matrix(5, slow={("n1", "n4"): 50}), 1),
        (10, others, 0),
        (20, matrix(5), 1),
    ]:
        store_checks(site.store, [checked(rows, second)])
        assert len(site.round(second + 1)) == told
    assert site.story("check_slow_pair") == [["firing", "resolved"]]


def test_a_slow_fabric_and_an_unreachable_node_are_cleared():
    links = {"mlx5_0": LinkRate(100)}
    slow = [checked(matrix(6, 50), 0, links=links), checked(matrix(2), 1), checked(matrix(5), 2)]
    assert states(*slow) == [["firing"], [], ["resolved"]]
    lost = CheckFinding(
        rule="check_unreachable", severity="warning", summary="", action="", node="n5", nodes=("n5",)
    )
    runs = [checked(matrix(4), 0, findings=[lost]), checked(matrix(4), 1), checked(matrix(5), 2)]
    assert states(*runs) == [["firing"], [], ["resolved"]]


def test_a_second_look_at_the_slow_nodes_alone_or_an_interrupted_one_clears_nothing():
    most = checked(matrix(8, slow=dict.fromkeys(names(5), 50)), 0)
    assert states(most, checked(matrix(5, 50), 1)) == [["firing"], []]
    assert states(checked(matrix(5, slow=SLOW), 0), checked(matrix(5), 1, is_complete=False)) == [
        ["firing"],
        [],
    ]


def test_a_finding_takes_the_place_of_an_earlier_one_about_the_same_fault():
    links = {"mlx5_0": LinkRate(100)}
    fabrics = (checked(matrix(count, 50), 8 - count, links=links) for count in (8, 7, 6))
    faults = [{("n1", "n2"): 50}, {("n1", "n2"): 50, ("n1", "n3"): 50}, {"n1": 50}]
    spreading = (checked(matrix(8, slow=slow), second) for second, slow in enumerate(faults))
    assert (
        states(*fabrics) == states(*spreading) == [["firing"], ["resolved", "firing"], ["resolved", "firing"]]
    )


def test_a_check_that_arrives_late_is_cleared_by_the_one_after_it(site):
    for check in (checked(matrix(5), 60), checked(matrix(5, slow=SLOW), 0)):
        store_checks(site.store, [check])
        site.round(100)
    assert site.story("check_slow_node") == [["firing", "resolved"]]
