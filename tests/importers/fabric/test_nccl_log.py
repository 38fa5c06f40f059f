from datetime import UTC, datetime

import pytest

from tests.conftest import captured
from tests.importers.fabric.samples import labelled, nccl_run, only_check
from tests.importers.logs import read, refused

LAST_ROW = "  10000000 2500000 float sum -1 500.00 20.00 30.00 0 500.00 20.00 30.00 0\n"


def values(check):
    return [one.value for one in check.measurements]


@pytest.mark.parametrize(
    ("name", "rows", "size_bytes", "time_us", "algbw", "busbw", "ranks", "more", "note"),
    [
        ("allreduce-a100-old-columns", 34, 2**33, 63896, 134.44, 235.26, 8,
         {"in_place_busbw_gb_per_s": 235.03}, "68.40 GB/s"),
        ("alltoall-a100-blank-redop", 34, 2**33, 33508, 256.36, 224.31, 8, {}, "58.65 GB/s"),
        ("allreduce-2node-h100-srun", 32, 2**34, 66132, 259.78, 487.09, 16, {"wrong": 0}, "16 ranks follow"),
    ],
)  # fmt: skip
def test_the_captures(tmp_path, name, rows, size_bytes, time_us, algbw, busbw, ranks, more, note):
    check = only_check(tmp_path, captured(f"fabric/nccl-{name}.log").read_bytes())
    last, [summary], notes = check.measurements[-1], check.summaries, " ".join(check.outline.notes)
    assert (check.source, len(check.measurements), check.findings) == ("nccl-tests", rows, [])
    assert (summary.test, summary.size_bytes, summary.mean) == ("collective", size_bytes, busbw)
    assert (
        last.details.items() >= ({"time_us": time_us, "algbw_gb_per_s": algbw, "ranks": ranks} | more).items()
    )
    assert note in notes and ("NVLink" in notes) == ("1 node" in check.outline.method) == (ranks == 8)
    assert check.outline.is_complete and check.outline.nodes == ()


def test_wrong_results_of_several_nodes_blame_none(tmp_path):
    check = only_check(tmp_path, nccl_run(wrong="1.2e+07", out_of_bounds=2), node="n1")
    [finding] = check.findings
    assert (finding.rule, finding.severity) == ("check_wrong_results", "critical")
    assert (finding.node, finding.nodes, check.outline.nodes) == (None, ("n1", "n2"), ("n1", "n2"))
    assert "24,000,000 wrong elements" in finding.summary
    assert not any(one.nodes for one in check.measurements) and check.figures == []


@pytest.mark.parametrize(
    ("log", "flag", "blamed"),
    [
        (nccl_run(["n1"], 1), None, "n1"),
        (nccl_run(["n1"], out_of_bounds=1), None, "n1"),
        (nccl_run(["localhost"], 1), None, None),
        (nccl_run(["localhost"], 1), "n7", "n7"),
        (nccl_run(["pod", "pod"], 1), "n7", None),
        ("".join(line for line in labelled("", nccl_run(wrong=1)) if " n1 " not in line), None, None),
        ("".join(line for line in labelled("", nccl_run(wrong=1)) if " n2 " not in line), None, None),
        ("".join(line for line in labelled("", nccl_run(wrong=1)) if "Rank" not in line), "n7", None),
    ],
    ids=["one", "bounds", "unnamed", "named", "same name", "first lost", "last lost", "no ranks"],
)
def test_a_node_is_blamed_only_if_it_ran_alone(tmp_path, log, flag, blamed):
    assert [finding.node for finding in only_check(tmp_path, log, node=flag).findings] == [blamed]


def test_the_old_rounding_error_is_no_wrong_result(tmp_path):
    check = only_check(tmp_path, nccl_run(wrong="2e-07").replace("#wrong", "error"))
    assert check.findings == [] and check.measurements[0].details["in_place_largest_error"] == 2e-7


def test_runs_in_a_row_of_which_one_never_started(tmp_path):
    crashed = nccl_run(["n9"]).partition("#  size")[0]
    contents = read(tmp_path, nccl_run() + crashed + nccl_run(["n3"]))
    assert [(check.outline.nodes, values(check)) for check in contents.checks] == [
        (("n1", "n2"), [15, 30]),
        (("n3",), [10, 20]),
    ]
    assert contents.notes == ["Skipped 1 run without a whole row of results."]


@pytest.mark.parametrize("label", ["{}: ", "[1,{}]<stdout>:", "host{}: "])
def test_labels_keep_simultaneous_runs_apart(tmp_path, label):
    first, second = (
        labelled(label.format(0), nccl_run(["n1"], 5)),
        labelled(label.format(1), nccl_run(["n2"])),
    )
    mixed = "".join(map("".join, zip(first, second, strict=True)))
    assert [(one.outline.nodes, len(one.findings)) for one in read(tmp_path, mixed).checks] == [
        (("n1",), 1),
        (("n2",), 0),
    ]
    with refused("several runs are mixed"):
        read(tmp_path, mixed.replace(label.format(0), "").replace(label.format(1), ""))


def test_debugging_output_before_the_table_and_within_a_row(tmp_path):
    info = "n1:77:77 [0] NCCL INFO Connected all rings\n"
    check = only_check(tmp_path, info * 500 + nccl_run().replace("sum -1 100.00", f"sum -1{info}  100.00"))
    assert check.id == only_check(tmp_path, nccl_run()).id


def test_a_row_that_is_cut_anywhere_gives_no_wrong_figure(tmp_path):
    start = nccl_run().partition(LAST_ROW)[0]
    for length in range(len(LAST_ROW) - 1):
        check = only_check(tmp_path, start + LAST_ROW[:length])
        assert values(check) == [15] and not check.outline.is_complete


@pytest.mark.parametrize("busbw", ["-30.00", "inf", "-nan", "1e+99"])
def test_an_impossible_bandwidth_is_missing(tmp_path, busbw):
    check = only_check(tmp_path, nccl_run().replace("30.00", busbw))
    assert values(check) == [15, None] and "in_place_busbw_gb_per_s" not in check.measurements[1].details


def test_the_columns_of_newer_options(tmp_path):
    log = (
        "# size count type redop root cputime algbw busbw #wrong i_min i_cv% "
        "cputime algbw busbw #wrong i_min i_cv%   timestamp\n"
        " 1000000 250000 float none -1 100.00 10.00 8.75 0 90.00 1.50 125.00 8.00 7.00 N/A 95.00 2.50"
        "  2026-03-04 12:00:06\n"
    )
    [one] = only_check(tmp_path, log).measurements
    assert (one.value, one.details["min_us"], one.details["in_place_cpu_time_us"]) == (8.75, 90, 125)
    assert one.ts_us == datetime(2026, 3, 4, 12, 0, 6, tzinfo=UTC).timestamp() * 1e6


def test_a_table_without_rows(tmp_path):
    with refused("no whole row"):
        read(tmp_path, nccl_run().partition("  1000000 250000")[0])


def test_a_host_with_more_digits_than_python_converts_is_refused(tmp_path):
    with refused("is not a node's name"):
        read(tmp_path, nccl_run(hosts=("n1", "n" + "9" * 5000)))
