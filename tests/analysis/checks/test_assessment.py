import pytest

from rackpulse.analysis.checks import formatting
from rackpulse.analysis.checks.findings import LinkRate
from rackpulse.model.checks import Measurement, PortErrors
from tests.support.matrices import checked, matrix, named, names

DAY_S = 86_400


@pytest.mark.parametrize("count", [3, 4, 5, 6, 30])
def test_a_slow_node_and_a_slow_pair_are_told_apart(count):
    assert named(checked(matrix(count))) == []
    assert named(checked(matrix(count, slow={"n2": 50}))) == [("slow_node", "n2")]
    assert named(checked(matrix(count, slow={("n1", "n3"): 50}))) == [("slow_pair", "n1", "n3")]


def test_slow_nodes_do_not_drag_in_their_partners_or_hide_a_pair():
    check = checked(matrix(7, slow={("n5", "n6"): 70, "n1": 10, "n2": 90}))
    assert named(check) == [("slow_node", "n1"), ("slow_node", "n2"), ("slow_pair", "n5", "n6")]
    assert [one.severity for one in check.findings] == ["critical", "warning", "warning"]
    assert {one.node: (one.value, one.is_slow) for one in check.figures} == {
        "n1": (10, True),
        "n2": (90, True),
    } | dict.fromkeys(["n3", "n4", "n5", "n6", "n7"], (100, False))


@pytest.mark.parametrize(
    ("test", "source", "who", "passing", "failing"),
    [
        ("bandwidth", "perftest", "n2", 97.1, 96.9),
        ("bandwidth", "perftest", ("n1", "n2"), 93.1, 92.9),
        ("bandwidth", "tcp", "n2", 94.1, 93.9),
        ("bandwidth", "tcp", ("n1", "n2"), 90.1, 89.9),
        ("latency", "perftest", "n2", 149, 151),
        ("latency", "perftest", ("n1", "n2"), 199, 201),
        ("latency", "tcp", "n2", 249, 251),
    ],
)
def test_the_limits_are_the_stated_ones(test, source, who, passing, failing):
    assert not checked(matrix(8, slow={who: passing}, test=test), source=source).findings
    assert len(checked(matrix(8, slow={who: failing}, test=test), source=source).findings) == 1


def test_the_summary_has_the_extremes_and_their_distance_from_the_average():
    check = checked(matrix(4, slow={("n1", "n4"): 94, ("n2", "n3"): 112}), links={"mlx5_0": LinkRate(125)})
    lines = dict(formatting.summary_lines(check.summaries[0], check))
    assert lines["Average"] == "101.00 Gb/s over 6 pairs"  # (4 x 100 + 94 + 112) / 6
    assert lines["Minimum"] == "94.00 Gb/s  n1, n4  (6.9% below the average)"
    assert lines["Maximum"] == "112.00 Gb/s  n2, n3  (10.9% above the average)"
    assert lines["Link"] == "125.00 Gb/s, of which the usual is 80%"


def test_what_was_not_retested_is_a_note_and_no_finding():
    check = checked(matrix(6, slow={"n2": 50, ("n4", "n5"): 50}, attempts=1), is_complete=False)
    assert named(check) == []
    assert "n[2,4-5] look poor, but no retest has confirmed them" in check.outline.notes[0]
    assert formatting.verdict(check).startswith("Interrupted")


def test_a_failure_counts_as_slow_but_in_no_average():
    check = checked(matrix(5, slow={"n5": None}, error="No route to host"))
    [finding], [summary] = check.findings, check.summaries
    assert finding.summary == "n5 passes no traffic on mlx5_0 with all 4 partners (No route to host)"
    assert (summary.measured, summary.failed, summary.minimum, summary.mean) == (6, 4, 100, 100)


def test_slow_pairs_with_one_cause_are_one_finding():
    star = checked(matrix(10, slow={("n1", "n2"): 50, ("n1", "n3"): 50, ("n7", "n8"): 50}))
    assert named(star) == [("slow_pair", "n1", "n2", "n3"), ("slow_pair", "n7", "n8")]
    between_leaves = {(one, other): 50 for one in names(12) for other in names(24)[12:]}
    [finding] = checked(matrix(60, slow=between_leaves)).findings
    assert "144 pairs between n[1-12] and n[13-24]" in finding.summary


def test_the_slow_direction_and_the_errors_that_grew_are_told():
    rows = matrix(5, slow={"n3": 50})
    for one in rows:
        one.sent, one.received = (50 if one.peer == "n3" else 100), (50 if one.node == "n3" else 100)
    errors = [
        PortErrors(node=node, device="mlx5_0", counter="symbol_errors", increase=7) for node in names(5)
    ]
    [finding] = checked(rows, port_errors=errors).findings
    assert "when it receives" in finding.summary
    assert finding.summary.endswith("Errors grew during the run: mlx5_0 symbol_errors +7")


def test_a_noisy_node_is_named():
    values = zip(names(5), [0.98, 0.97, 0.80, 0.98, 0.9], strict=True)
    rows = [Measurement(ts_us=0, test="noise", node=node, value=value, attempts=3) for node, value in values]
    assert named(checked(rows)) == [("noisy_node", "n3")]


def test_a_fabric_that_is_slow_everywhere_is_noticed_by_its_links_rate():
    assert named(checked(matrix(3, 79), links={"mlx5_0": LinkRate(100)})) == [("slow_fabric", *names(3))]
    assert named(checked(matrix(3, 81), links={"mlx5_0": LinkRate(100)})) == []
    assert named(checked(matrix(3, 30), links={"mlx5_0": LinkRate(100, is_reachable=False)})) == []


def test_a_fabric_that_has_slowed_stays_a_finding_on_a_second_look_for_a_week():
    first = checked(matrix(4))
    second = checked(matrix(4, 85), 60, [first])
    third = checked(matrix(4, 85), 120, [second, first])
    assert "15.0% below the 100.00 Gb/s of check run0" in third.findings[0].summary
    assert (third.summaries[0].last_check_id, third.summaries[0].last_usual) == ("run60", 85)
    assert named(checked(matrix(4, 85), 8 * DAY_S, [third, second, first])) == []


def test_only_a_like_run_is_compared_with():
    unlike = [checked(matrix(8), source="tcp"), checked(matrix(8, device="mlx5_1")), checked(matrix(3))]
    check = checked(matrix(8, 50), 60, unlike)
    assert (check.findings, check.summaries[0].last_check_id) == ([], None)


def test_where_most_nodes_are_slow_the_run_is_not_called_healthy():
    [finding] = checked(matrix(4, slow={"n1": 50, "n2": 50})).findings
    assert "n3 and n4 reach 100.00 Gb/s; n[1-2] never come near" in finding.summary


@pytest.mark.parametrize(("test", "usual", "across"), [("bandwidth", 100, 70), ("latency", 2, 200)])
def test_a_fabric_that_is_fast_only_within_its_switches_is_not_called_healthy(test, usual, across):
    slow = {(one, other): across for one in names(8) for other in names(16)[8:]}
    [finding] = checked(matrix(16, usual, slow, test=test)).findings
    assert (finding.rule, finding.node) == ("check_slow_fabric", None)
    assert "but 56 pairs reach" in finding.summary


def test_the_further_hops_of_a_small_switch_are_no_fault():
    hops = {(one, other): 1.7 for one in names(4) for other in names(20)[4:]}
    assert named(checked(matrix(20, 1.1, hops, test="latency"))) == []


def test_latency_is_compared_with_the_last_run_too():
    last = checked(matrix(4, 2, test="latency"))
    assert [len(checked(matrix(4, value, test="latency"), 60, [last]).findings) for value in (3.9, 4.1)] == [
        0,
        1,
    ]


def test_two_nodes_name_neither():
    check = checked(matrix(2, 1))
    assert (check.findings, [one.is_slow for one in check.figures]) == ([], [None, None])
    assert formatting.verdict(check) == "No finding, but there was nothing to compare with"
    assert "With two nodes" in check.outline.notes[0]
