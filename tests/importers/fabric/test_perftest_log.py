import json

import pytest

from tests.conftest import captured
from tests.importers.fabric.samples import labelled, only_check, perftest_run
from tests.importers.logs import read, refused


def out_json(test="RDMA_Write_BW_Test", **results):
    info = {"test": test, "Device": "mlx5_1", "Connection_type": "RC"}
    return json.dumps({"test_info": info, "results": {"MsgSize": 65536} | results}, indent=0)


def test_the_capture(tmp_path):
    check = only_check(tmp_path, captured("fabric/ib_write_bw-all-sizes.log").read_bytes())
    [summary] = check.summaries
    assert (check.source, len(check.measurements), check.findings) == ("perftest", 23, [])
    assert (summary.size_bytes, summary.device, round(summary.mean, 2)) == (8388608, "ib0", 194.96)
    assert (summary.mean * summary.given_per_unit, summary.given_unit) == (pytest.approx(23240.68), "MiB/s")
    assert {one.nodes for one in check.measurements} == {()} and check.outline.nodes == ()


def test_the_flags_name_the_ends_and_tell_runs_apart(tmp_path):
    ends = [{}, {"node": "n1"}, {"node": "n1", "peer": "n2"}, {"node": "n1", "peer": "n3"}]
    checks = [only_check(tmp_path, perftest_run(), **options) for options in ends]
    assert [check.measurements[0].nodes for check in checks] == [tuple(options.values()) for options in ends]
    assert len({check.id for check in checks}) == 4 and not any(check.findings for check in checks)
    with refused("is not a node's name"):
        read(tmp_path, perftest_run(), node="n1", peer="n" * 101)


def test_unlike_runs_share_no_average(tmp_path):
    log = perftest_run() + perftest_run("770.00", "RDMA_Write Bidirectional BW Test")
    checks = read(tmp_path, log + perftest_run("350.00", "RDMA_Read BW Test")).checks
    assert [(one.mean, one.directions) for check in checks for one in check.summaries] == [
        (388.1, 1),
        (770, 2),
        (350, 1),
    ]


def test_a_server_and_its_client_under_srun_are_one_check(tmp_path):
    lines = zip(labelled("0: ", perftest_run()), labelled("1: ", perftest_run()), strict=True)
    check = only_check(tmp_path, "".join(map("".join, lines)))
    assert check.id == only_check(tmp_path, perftest_run()).id


def test_a_bad_row_is_named(tmp_path):
    with refused("line 8: perftest gives '-nan' as BW average"):
        read(tmp_path, perftest_run() + perftest_run("-nan"))


@pytest.mark.parametrize("quote", ['"', ""])
@pytest.mark.parametrize("average", [65536 * 0.5e6 * 8 / 1e9, 65536 * 0.5e6 / 2**20])
def test_the_unit_of_json_follows_from_the_message_rate(tmp_path, average, quote):
    text = out_json("RDMA_Read_Bidirectional_BW_Test", BW_average=average, MsgRate=0.5).replace('"', quote)
    [one] = only_check(tmp_path, text).measurements
    assert (one.value, one.operation, one.directions, one.device) == (
        pytest.approx(262.144),
        "read",
        2,
        "mlx5_1",
    )


def test_latency_in_json(tmp_path):
    text = out_json("Send_Latency_Test", t_min=1.5, t_typical=1.67, t_avg=1.7, **{"percentile_99.9": 6.25})
    [one] = only_check(tmp_path, text).measurements
    assert (one.test, one.value, one.details["p999_us"]) == ("latency", 1.67, 6.25)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (out_json(BW_average=262.14), "has no unit"),
        (out_json(BW_average=3000, MsgRate=0.5), "has no unit"),
        (out_json(t_typical=1.67)[:-6], "cut off"),
    ],
    ids=["no rate", "another rate", "cut off"],
)
def test_refusals_of_json(tmp_path, text, message):
    with refused(message):
        read(tmp_path, text)


def both_ways(local, remote):
    table = "".join(perftest_run("{}").splitlines(keepends=True)[2:])
    return (
        perftest_run(local + remote, "RDMA_Write Bidirectional BW Test")
        + f"\n Local results: \n{table.format(local)}\n Remote results: \n{table.format(remote)}"
    )


@pytest.mark.parametrize(("local", "remote"), [(210, 170), (190, 190)])
def test_the_sub_tables_of_report_both_are_one_direction_each(tmp_path, local, remote):
    checks = read(tmp_path, both_ways(local, remote) + perftest_run("395.00"), node="n1", peer="n2").checks
    assert [[(one.value, one.directions, one.node) for one in check.measurements] for check in checks] == [
        [(380, 2, "n1")],
        [(local, 1, "n1"), (remote, 1, "n2")],
        [(395, 1, "n1")],
    ]


def test_both_ends_of_report_both_are_stored_once(tmp_path):
    server, client = "* Waiting for client to connect... *\n" + both_ways(170, 210), both_ways(210, 170)
    for log in server + client, "".join([*labelled("0: ", server), *labelled("1: ", client)]):
        checks = read(tmp_path, log).checks
        assert sorted(one.value for check in checks for one in check.measurements) == [170, 210, 380]


def test_two_pairs_with_equal_figures_are_two_checks(tmp_path):
    def task(label, psn):
        address = f" local address: LID 0x01 QPN 0x0108 PSN {psn}\n #bytes"
        return "".join(labelled(label, perftest_run().replace(" #bytes", address)))

    assert len(read(tmp_path, task("0: ", "0x1") + task("1: ", "0x1") + task("2: ", "0x2")).checks) == 2


def test_a_log_pasted_with_no_break_spaces_is_the_same_check(tmp_path):
    pasted = perftest_run().replace(" ", "\N{NO-BREAK SPACE}")
    assert only_check(tmp_path, pasted).id == only_check(tmp_path, perftest_run()).id
