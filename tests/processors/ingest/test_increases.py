"""The rules of the numbers, from messages to the views."""

import pytest

from rackpulse.processors.ingest import baselines
from tests.support.samples import column, ingest, query, sample


def port_counter(name, values, **fields):
    return [sample(second, nic={name: value} | fields) for second, value in enumerate(values)]


def test_the_first_reading_and_a_fall_give_no_increase(store):
    ingest(store, *port_counter("symbol_errors", [40, 45, 2, 3]))
    assert column(store, "symbol_errors", "nic") == [None, 5, None, 1]
    assert column(store, "symbol_errors_total", "nic") == [40, 45, 2, 3]
    assert column(store, "invalid_values", "nic") == [0, 0, 0, 0]


def test_a_new_boot_gives_no_increase_even_if_counter_and_clock_are_higher(store):
    boots = ["a", "a", "b", "b"]
    ingest(store, *(sample(n, nic={"tx_bytes": n * 10}, boot_id=boot) for n, boot in enumerate(boots)))
    assert column(store, "(tx_bytes, interval_s)", "nic") == [(None, None), (10, 1), (None, None), (10, 1)]


def test_a_new_interface_of_the_same_name_gives_no_increase(store):
    ingest(
        store, *(sample(n, nic={"tx_bytes": n * 10, "ifindex": index}) for n, index in enumerate([4, 4, 9]))
    )
    assert column(store, "tx_bytes", "nic") == [None, 10, None]


def test_a_saturated_counter_gives_no_increase_and_is_listed(store):
    ingest(
        store,
        sample(0, nic={"link_downed": 250, "tx_bytes": 0}),
        sample(1, nic={"link_downed": 255, "tx_bytes": 4, "saturated": "link_downed,port_xmit_wait"}),
        sample(2, nic={"link_downed": 255, "tx_bytes": 8, "saturated": "link_downed"}),
        sample(3, nic={"link_downed": 0, "tx_bytes": 12}),
        sample(4, nic={"link_downed": 1, "tx_bytes": 16}),
    )
    assert column(store, "link_downed", "nic") == [None, None, None, None, 1]
    assert column(store, "tx_bytes", "nic") == [None, 4, 4, 4, 4]
    assert column(store, "saturated", "nic") == [
        [],
        ["link_downed", "port_xmit_wait"],
        ["link_downed"],
        [],
        [],
    ]


def test_rates_go_by_the_monotonic_clock_when_the_wall_clock_steps(store):
    ingest(
        store,
        sample(3600, nic={"tx_bytes": 0}, clock_s=10, sequence=0),
        sample(0, nic={"tx_bytes": 1_000_000}, clock_s=12, sequence=1),
    )
    assert query(store, "select interval_s, tx_mbps from nic where tx_bytes > 0") == [(2, 4)]


def test_an_increase_over_missed_reads_counts_but_gives_no_rate(store):
    ingest(store, *port_counter("tx_bytes", [0, 125_000, None, 500_000, 750_000]))
    assert column(store, "tx_bytes", "nic") == [None, 125_000, None, 375_000, 250_000]
    assert column(store, "tx_mbps", "nic") == [None, 1, None, None, 2]
    assert query(store, "select tx_bytes, tx_mbps, tx_mbps_max from nic_1m") == [(750_000, 1.5, 2)]


def test_an_increase_over_a_silence_has_the_silences_mean_rate(store):
    ingest(store, sample(0, cpu={"busy_us": 0}), sample(100, cpu={"busy_us": 250_000_000}))
    assert column(store, "(interval_s, busy_s, busy_cores)", "cpu")[1] == (100, 250, 2.5)


def test_a_resent_message_gives_no_row(store):
    first, second, third = port_counter("tx_bytes", [0, 10, 30])
    ingest(store, first, second, first)
    ingest(store, second, third, third)
    assert column(store, "tx_bytes", "nic") == [None, 10, 20]


def test_a_new_or_restored_spool_counts_from_zero_without_being_taken_for_a_resend(store):
    ingest(
        store,
        sample(0, nic={"tx_bytes": 0}, sequence=5),
        sample(1, nic={"tx_bytes": 7}, sequence=0, spool_id="new"),
        sample(2, nic={"tx_bytes": 1}, sequence=0, spool_id="new", boot_id="next"),
    )
    assert column(store, "tx_bytes", "nic") == [None, 7, None]


def test_baselines_follow_the_uuid_and_not_the_index(store):
    def gpus(*uuids_and_replays):
        return [
            {"uuid": uuid, "device": str(n), "pcie_replays": count}
            for n, (uuid, count) in enumerate(uuids_and_replays)
        ]

    ingest(store, sample(0, gpu=gpus(("a", 10), ("b", 500))), sample(1, gpu=gpus(("b", 501), ("a", 13))))
    assert query(store, "select uuid, device, pcie_replays from gpu_1m order by 1") == [
        ("a", "1", 3),
        ("b", "0", 1),
    ]


@pytest.mark.parametrize(
    ("elapsed_s", "after_j", "expected"),
    [
        (1, 262_000, (100, 100, 0)),
        (1, 157, (400, 400, 0)),
        (200, 157, (None, None, 0)),
        (1, 90_000, (None, None, 1)),
    ],
    ids=["plain", "wrapped", "time to wrap twice", "reset"],
)
def test_package_energy_is_unwrapped_only_where_that_is_certain(store, elapsed_s, after_j, expected):
    def energy(joules):
        return {"packages": 2, "pkg_energy_uj": joules * 10**6, "pkg_energy_range_uj": 262_143 * 10**6}

    ingest(store, sample(0, cpu=energy(261_900)), sample(elapsed_s, cpu=energy(after_j)))
    assert column(store, "(pkg_energy_j, pkg_power_w, invalid_values)", "cpu")[1] == expected


def test_an_impossible_gauge_is_null_and_counted(store):
    ingest(
        store,
        *(sample(n, gpu={"util_pct": busy, "temp_c": 40}) for n, busy in enumerate([100, 2**32 - 1, 101, 0])),
    )
    assert column(store, "util_pct", "gpu") == [100, None, None, 0]
    assert query(store, "select util_pct, temp_c, invalid_values from gpu_1h") == [(50, 40, 2)]


def test_twice_the_line_rate_is_null_and_counted_on_a_port_but_not_on_an_interface(store):
    line_bytes = 10**10 // 8
    values = [0, line_bytes, 3 * line_bytes, 4 * line_bytes]
    links = [{"rate_mbps": 10_000}, {"rate_mbps": 10_000, "kind": "netdev", "port": None}]
    ingest(
        store,
        *(sample(n, nic=[link | {"tx_bytes": value} for link in links]) for n, value in enumerate(values)),
    )
    rows = "(tx_mbps, invalid_values)"
    assert column(store, rows, "nic where port = 1") == [(None, 0), (10_000, 0), (None, 1), (10_000, 0)]
    assert column(store, "tx_mbps", "nic where port is null") == [None, 10_000, 20_000, 10_000]


def test_a_value_past_int64_is_null_and_counted(store):
    ingest(store, *port_counter("symbol_errors", [1, 2**64 - 1, -5, 4]))
    assert column(store, "symbol_errors_total", "nic") == [1, None, None, 4]
    assert query(store, "select symbol_errors, invalid_values from nic_1m") == [(3, 2)]


def test_one_nodes_nonsense_leaves_anothers_rows_alone(store):
    messages = []
    for second in range(6):
        wild = {
            "tx_bytes": second % 2 * (2**63 - 1),
            "rate_mbps": 2**63 - 1,
            "port": 2**64 - 1,
            "state": "\0",
        }
        ahead = sample(86_400 + second, "wild", nic=wild, cpu={"mem_used_bytes": 2**63 - 1})
        messages += [sample(second, nic={"tx_bytes": second * 100}), ahead, b"\xc1"]
    ingest(store, *messages)
    assert query(store, "select node, tx_bytes from nic_1m order by 1") == [("n1", 500), ("wild", None)]


@pytest.mark.parametrize("batch_size", [1, 100])
def test_a_device_that_stays_away_is_forgotten_however_the_stream_is_cut(store, monkeypatch, batch_size):
    monkeypatch.setattr(baselines, "FORGET_AFTER_SAMPLES", 2)
    present = {"steady": range(6), "brief": [0, 2, 5]}
    messages = [
        sample(n, nic=[{"device": name, "tx_bytes": n} for name in present if n in present[name]])
        for n in range(6)
    ]
    for start in range(0, 6, batch_size):
        ingest(store, *messages[start : start + batch_size])
    assert column(store, "tx_bytes", "nic where device = 'brief'") == [None, 2, None]


def test_samples_that_no_spool_has_numbered_are_never_taken_for_resends(store):
    ingest(store, *(sample(n, nic={"tx_bytes": n}, spool_id="", sequence=0) for n in range(3)))
    assert column(store, "tx_bytes", "nic") == [None, 1, 1]
