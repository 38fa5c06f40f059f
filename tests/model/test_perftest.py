import pytest

from rackpulse.model.perftest import results
from tests.conftest import captured

GBPS_PER_MIB = 2**20 * 8 / 1e9
BANDWIDTH = " #bytes     #iterations    BW peak[{0}]    BW average[{0}]   MsgRate[Mpps]"
LATENCY = (
    " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   "
    "99% percentile[usec]   99.9% percentile[usec] "
)
GBPS = BANDWIDTH.format("Gb/sec")
ROW = " 65536      5000           391.20             388.10 \t\t     0.740242"


def device(name):
    return f" Dual-port       : OFF\t\tDevice         : {name}"


def test_the_capture_of_all_sizes():
    rows = results(captured("fabric/ib_write_bw-all-sizes.log").read_text().splitlines())
    assert [row.size_bytes for row in rows] == [2**power for power in range(1, 24)]
    assert {(row.test, row.operation, row.directions, row.device) for row in rows} == {
        ("bandwidth", "write", 1, "ib0")
    }
    assert rows[-1].value == pytest.approx(23240.68 * GBPS_PER_MIB) and round(rows[-1].value, 2) == 194.96
    assert (rows[12].value, rows[12].details["peak_gbps"]) == pytest.approx(
        (12782.56 * GBPS_PER_MIB, 18620.51 * GBPS_PER_MIB)
    )


@pytest.mark.parametrize(
    ("unit", "factor"), [("Gb/sec", 1), ("MiB/sec", GBPS_PER_MIB), ("MB/sec", GBPS_PER_MIB)]
)
def test_the_average_is_in_gigabits(unit, factor):
    warning = "Conflicting CPU frequency values detected: 1500.000000 != 3200.000000."
    [row] = results([BANDWIDTH.format(unit), warning, ROW])
    assert row.value == pytest.approx(388.1 * factor)
    assert row.details == pytest.approx(
        {"iterations": 5000, "peak_gbps": 391.2 * factor, "rate_mpps": 0.740242}
    )


@pytest.mark.parametrize("peak", ["0.00", "inf", "-nan"])
def test_a_peak_that_is_none(peak):
    [row] = results([GBPS, ROW.replace("391.20", peak)])
    assert row.value == 388.1 and "peak_gbps" not in row.details


@pytest.mark.parametrize(
    ("title", "operation", "directions"),
    [
        ("RDMA_Write Bidirectional BW Test", "write", 2),
        ("RDMA_Write_imm Post List BW Test", "write", 1),
        ("RDMA_Read BW Test", "read", 1),
        ("Send Bidirectional BW Multicast Test", "send", 2),
        ("Atomic FETCH_AND_ADD BW Test", "atomic", 1),
        ("", None, None),
    ],
)
def test_the_title(title, operation, directions):
    [row] = results([f"       {title}", GBPS, ROW])
    assert (row.operation, row.directions) == (operation, directions)


def test_latency_is_the_median_or_in_a_timed_run_the_mean():
    [row] = results([LATENCY, " 2 1000 1.65 6.25 1.67 1.70 0.28 3.52 6.20"])
    assert row[:3] == ("latency", 2, 1.67)
    assert [row.details[name] for name in ("min_us", "mean_us", "p99_us", "p999_us")] == [
        1.65,
        1.7,
        3.52,
        6.2,
    ]
    [row] = results(
        [" #bytes        #iterations       t_avg[usec]    tps average", " 2 588235 1.70 294117.50"]
    )
    assert (row.value, row.details["transactions_per_s"]) == (1.7, 294117.5)


def test_further_columns():
    levels = GBPS.replace("#iterations", "#sl #iterations") + "    CPU_Util[%]"
    [row] = results([levels, ROW.replace("5000", "3 5000"), "\t    12.50"])
    assert (row.value, row.details["service_level"], row.details["iterations"]) == (388.1, 3, 5000)
    ports = "".join(f"   BW Port{port}[Gb/sec]   MsgRate Port{port}[Mpps]" for port in (1, 2))
    [row] = results([GBPS + ports, ROW + " 200.00 0.381470 188.10 0.358772"])
    assert (row.value, row.details["port1_gbps"], row.details["port2_gbps"]) == (388.1, 200, 188.1)


def test_each_run_has_its_own_device_unless_its_two_ends_differ():
    title = " RDMA_Write BW Test"
    lines = [title, device("mlx5_0"), GBPS, ROW, title, device("mlx5_1"), GBPS, ROW]
    lines += [title, device("mlx5_2"), title, device("mlx5_3"), GBPS, GBPS, ROW, ROW]
    assert [row.device for row in results(lines)] == ["mlx5_0", "mlx5_1", None]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["Couldn't connect to n2:18515"], "no row"),
        ([GBPS], "no row"),
        ([GBPS, ROW[:48]], "does not have 5 columns"),
        ([BANDWIDTH.format("GB/sec"), ROW], "unknown unit 'GB/sec'"),
        ([LATENCY, "2 1000" + " 0.00" * 7], "'0.00' as t_typical"),
        *(
            ([GBPS, ROW.replace("388.10", bad)], "as BW average")
            for bad in ("-1.0", "nan", "388,1", "9" * 400)
        ),
    ],
)
def test_refusals(lines, message):
    with pytest.raises(ValueError, match=message):
        results(lines)


def output(*rows, pairs=(), is_server=False):
    addresses = [f" local address: LID 0x01 QPN 0x0108 PSN {psn:#x} RKey 0x1" for psn in pairs]
    return ["* Waiting for client to connect... *"] * is_server + [" Send BW Test", *addresses, GBPS, *rows]


@pytest.mark.parametrize(
    ("lines", "count"),
    [
        (output(ROW, pairs=(1, 2)) + output(ROW, pairs=(2, 1)), 1),
        (output(ROW, pairs=(1, 2)) + output(ROW, pairs=(3, 4)), 2),
        (output(ROW, is_server=True) + output(ROW), 1),
        (output(ROW) + output(ROW), 2),
        (output(ROW, ROW, ROW, pairs=(1, 2)), 3),
    ],
    ids=["both ends", "two runs", "both ends without addresses", "two runs without addresses", "endless run"],
)
def test_equal_rows_are_one_only_if_they_are_from_the_two_ends_of_a_run(lines, count):
    assert len(results(lines)) == count
