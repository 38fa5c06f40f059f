import math
from datetime import UTC, datetime, timedelta, timezone
from itertools import combinations

import pytest

from rackpulse.analysis.checks.formatting import summary_lines
from rackpulse.config.check import CheckThresholds
from rackpulse.importers.fabric import checks
from tests.conftest import captured
from tests.importers.fabric.samples import REPORT, matrix, only_check
from tests.importers.logs import read, refused

MB_PER_GIGABIT = 125
TRIANGLE = [[0, 1250, 2500], [0, 3750]]
POOR = ["hbv2vmss000006", "hbv2vmss00000b"]


def figures(summary, per_unit=1):
    return [value * per_unit for value in (summary.minimum, summary.mean, summary.maximum)]


def pairs(check):
    return {"".join(one.nodes): one.value for one in check.measurements}


@pytest.mark.parametrize("name", ["fabric/clusterkit-report-hbv2.txt", "../examples/clusterkit-report.txt"])
def test_the_captured_report(tmp_path, name):
    check = only_check(tmp_path, captured(name).read_bytes())
    bandwidth, latency, noise = check.summaries
    assert (check.source, check.origin, len(check.outline.nodes)) == ("clusterkit", "imported", 30)
    assert (
        figures(bandwidth, MB_PER_GIGABIT) == pytest.approx([40029, 42107, 42938])
        and bandwidth.directions == 2
    )
    assert (figures(latency), figures(noise)) == ([1.429, 1.743, 1.915], [0.816, 0.823, 0.828])
    assert dict(summary_lines(bandwidth, check))["Minimum"] == (
        "320.23 Gb/s (40,029 MB/s)  hbv2vmss000006, hbv2vmss00000j  (4.9% below the average)"
    )
    assert [(one.node, one.rule, one.severity) for one in check.findings] == [
        (node, "check_slow_node", "warning") for node in POOR
    ]
    assert all("40,247 MB/s" in one.summary for one in check.findings)
    suffixes = ["".join(sorted(node[-1] for node in one.nodes)) for one in check.measurements]
    assert suffixes == ["6j", "ep", "vz", "2a", "d", "y"]


def test_a_section_of_another_test_is_skipped(tmp_path):
    contents = read(tmp_path, REPORT + "=====\nGPU bandwidth\nMinimum bandwidth: 5 MB/sec n01, n02\n")
    assert figures(contents.checks[0].summaries[0]) == [160, 192, 200]
    assert contents.notes == ["Lines skipped: 2, the first on line 11."]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Nodes exhibited poor perforamce with all other nodes:", "Poor nodes:"),
        ("MB/s\nn01\nn03", "MB/s\n\x1b[31mn01,n03\x1b[0m"),
        ("\n", "\n\n  "),
    ],
    ids=["another heading", "colours", "indented"],
)
def test_no_poor_node_is_lost(tmp_path, old, new):
    check = only_check(tmp_path, (REPORT + "n03\n").replace(old, new))
    assert [finding.node for finding in check.findings] == ["n01", "n03"]


def test_reports_in_a_row(tmp_path):
    checks = read(tmp_path, REPORT + REPORT.replace("24000", "22000") + REPORT).checks
    assert [check.summaries[0].mean for check in checks] == [192, 176]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("20000", "-20000", "line 4: '-20000' is not a figure"),
        ("20000", "20,000", "line 4: '20,000' is not a figure"),
        ("25000", "inf", "line 5: 'inf' is not a figure"),
        ("25000", "1e999", "line 5: '1e999' is not a figure"),
        ("24000 MB/sec", "24000 usec", "line 6: 'usec' is not a unit of bandwidth"),
        ("24000", "24.000", "not between its minimum and its maximum"),
        ("Average", "Median", "lacks some of its lines on bandwidth"),
        ("MB/s\nn01\n", "MB/s\n", "lacks some of its lines on bandwidth"),
        ("MB/s\nn01\n", "MB/s\nn01,", "line 9: the list of poor nodes is cut off"),
        ("MB/s\nn01\n", "MB/s\nn0", "line 9: 'n0' is not among the examined nodes"),
        ("n02, n04", "n02", "line 5: 'n02' is not a pair"),
        ("[01-04]", "[1-99999999999]", "line 1...4,096"),
        ("[01-04]", "[1-999]x[1-999]y[1-999]", "line 1...4,096"),
        ("login", "x" * 101, "line 1...over 100 characters"),
    ],
)
def test_refusals_of_a_report(tmp_path, old, new, message):
    with refused(message):
        read(tmp_path, REPORT.replace(old, new))


def example_matrix():
    """Its two poor nodes are about 5% slower with everyone, and the rest make up the average."""
    nodes = [f"hbv2vmss00000{suffix}" for suffix in "012456789abcdefhjmnoprstuvwxyz"]
    values = {
        pair: (40247 if set(pair) & set(POOR) else 42400) + 150 * math.sin(place)
        for place, pair in enumerate(combinations(nodes, 2))
    }
    values["hbv2vmss000006", "hbv2vmss00000j"], values["hbv2vmss00000e", "hbv2vmss00000p"] = 40029, 42938
    sound = [pair for pair, value in values.items() if 42000 < value < 42938]
    shift = (42107 * len(values) - sum(values.values())) / len(sound)
    values |= {pair: values[pair] + shift for pair in sound}
    return matrix([[0, *(values[a, b] for b in nodes[row + 1 :])] for row, a in enumerate(nodes)], nodes)


def test_a_matrix_with_the_figures_of_the_example(tmp_path):
    check = only_check(tmp_path, example_matrix())
    [summary] = check.summaries
    assert summary.measured == 435 and figures(summary, MB_PER_GIGABIT) == pytest.approx(
        [40029, 42107, 42938]
    )
    assert summary.maximum_nodes == ("hbv2vmss00000e", "hbv2vmss00000p")
    assert dict(summary_lines(summary, check))["Minimum"].endswith(
        "(40,029 MB/s)  hbv2vmss000006, hbv2vmss00000j  (4.9% below the average)"
    )
    assert sorted((one.rule, one.node) for one in check.findings) == [("check_slow_node", n) for n in POOR]
    lenient = CheckThresholds(node_bandwidth_pct=10, pair_bandwidth_pct=10)
    assert only_check(tmp_path, example_matrix(), check_thresholds=lenient).findings == []


@pytest.mark.parametrize(
    "links",
    [
        TRIANGLE,
        [*TRIANGLE, [0]],
        [[0, 1250, 2500], [1250, 0, 3750], [2500, 3750, 0]],
        [[0, 1250, 2500], [0, 0, 3750], [0, 0, 0]],
        [[0, 0, 0], [1250, 0, 0], [2500, 3750, 0]],
    ],
)
def test_layouts_of_a_matrix(tmp_path, links):
    check = only_check(tmp_path, matrix(links, Nodes={"c": 2, "a": 0, "b": 1}))
    assert pairs(check) == {"ab": 10, "ac": 20, "bc": 30}
    assert check.id == only_check(tmp_path, matrix(TRIANGLE)).id


def test_zeros_are_left_out_and_blame_nobody(tmp_path):
    check = only_check(tmp_path, matrix([[0, 1250, 0], [0, 0]]))
    assert (pairs(check), check.summaries[0].mean, check.findings) == ({"ab": 10}, 10, [])
    assert "2 of 3" in str(check.outline.notes) and "No pair has a result for c" in str(check.outline.notes)


def test_what_a_matrix_says_of_itself(tmp_path):
    [summary] = only_check(tmp_path, matrix(TRIANGLE, Bidirectional="False", HCA_Tag="mlx5_3")).summaries
    assert (summary.directions, summary.device) == (1, "mlx5_3")
    check = only_check(tmp_path, matrix([[0, 1.5, 1.6], [0, 1.7]], Testname="latency", Units="usec"))
    assert pairs(check) == {"ab": 1.5, "ac": 1.6, "bc": 1.7}
    assert (check.summaries[0].test, check.summaries[0].directions) == ("latency", None)


@pytest.mark.parametrize("date", ["2026-03-04 14:00:06", "20260304_140006", "Wed Mar  4 14:00:06 2026"])
def test_the_date_of_a_matrix(tmp_path, date):
    check = only_check(tmp_path, matrix(TRIANGLE, Date_and_Time=date), zone=timezone(timedelta(hours=2)))
    assert check.outline.ts_us == datetime(2026, 3, 4, 12, 0, 6, tzinfo=UTC).timestamp() * 1e6
    assert check.id == only_check(tmp_path, matrix(TRIANGLE, Date_and_Time="2026/03/04 14:00:06")).id
    assert check.id != only_check(tmp_path, matrix(TRIANGLE, Date_and_Time=date.replace("06", "07"))).id


MATRIX_REFUSALS = {
    "neither the upper triangle nor the square": matrix([[1250, 2500], [3750]]),
    "b has a result with itself": matrix([[0, 1250, 2500], [0, 3750, 0], [0, 0, 0]]),
    "a and b have two results": matrix([[0, 1, 2], [9, 0, 3], [2, 3, 0]]),
    "impossible result -1": matrix([[0, -1, 2], [0, 3]]),
    "impossible result nan": matrix([[0, "nan", 2], [0, 3]]),
    "impossible result 1e+300": matrix([[0, 1e300, 2], [0, 3]]),
    "malformed": matrix([[0, math.inf, 2], [0, 3]]),
    "truncated": matrix(TRIANGLE)[:-4],
    "no pair has a result": matrix([[0, 0, 0], [0, 0]]),
    "not numbered": matrix(TRIANGLE, Nodes={"a": 0, "b": 2, "c": 4}),
    "'GFlops', are none of": matrix(TRIANGLE, Units="GFlops"),
    "do not fit its Testname": matrix(TRIANGLE, Units="usec"),
    "--date-order": matrix(TRIANGLE, Date_and_Time="03/04/2026 10:00:00"),
    "names 4,097 nodes": matrix([], map(str, range(4097))),
    "is not a node's name": matrix(TRIANGLE, ["a", "b", "c" * 101]),
    "import the .json file": "Rank:   0   1\n0 (n1 ):  0.0332928.0\n1 (n2 ):332928.0  0.0\n",
}


@pytest.mark.parametrize("message", MATRIX_REFUSALS)
def test_refusals_of_a_matrix(tmp_path, message):
    with refused(message):
        read(tmp_path, MATRIX_REFUSALS[message])


def test_too_many_pairs(tmp_path, monkeypatch):
    monkeypatch.setattr(checks, "MAX_MEASUREMENTS", 2)
    with refused("over 2 results"):
        read(tmp_path, matrix(TRIANGLE))
