from pathlib import Path

import pytest

from rackpulse.model.readings import MICRO
from rackpulse.processors.rules.cluster.hearing import Pulse
from rackpulse.processors.rules.cluster.pulses import Pulses, held_up
from tests.support.jobs import epoch_us, usage
from tests.support.samples import sample


def test_pulses_follow_the_checkpoints_of_all_partitions(site):
    pulses = Pulses(site.store.checkpoints_folder)
    assert pulses.read() == {}
    site.beat(0, "n1", "n2")
    assert pulses.read().keys() == {"n1", "n2"}
    site.send(
        sample(
            5,
            "n1",
            gpu={"remap_failed": 1},
            job_usage=[usage(5)],
            slow_tick_ms=5000,
            tick_ms=5000,
            origin="simulated",
        ),
        sample(5, "n3", origin="imported"),
        with_tables=False,
    )
    assert pulses.read() == {
        "n1": Pulse(epoch_us(5), 5000, "simulated", ("7",), "test.1", {site.topic[0].id}),
        "n2": Pulse(epoch_us(0), 1000, "measured", (), "test.0"),
    }


def test_a_node_that_moves_counts_where_it_sent_last(site):
    pulses = Pulses(site.store.checkpoints_folder)
    for second, partition in enumerate([0, 1, 0]):
        site.send(sample(second), partition=partition, with_tables=False)
        assert pulses.read()["n1"].partition == f"test.{partition}"


def test_a_damaged_checkpoint_leaves_what_was_known(site):
    pulses = Pulses(site.store.checkpoints_folder)
    site.beat(0, "n1", "n2")
    pulses.read()
    site.beat(1, "n1", "n2")
    max((site.store.checkpoints_folder / "test.1").iterdir()).write_bytes(b"\xc1")
    assert {node: one.ts_us for node, one in pulses.read().items()} == {"n1": epoch_us(0), "n2": epoch_us(1)}


def test_a_checkpoint_that_is_replaced_during_the_first_look_is_not_missed(site, monkeypatch):
    def replaced_first(file):
        monkeypatch.setattr(Path, "read_bytes", read_bytes)
        site.beat(1, "n1")
        site.beat(2, "n1")  # Two are kept.
        return read_bytes(file)

    site.beat(0, "n1")
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", replaced_first)
    assert Pulses(site.store.checkpoints_folder).read()["n1"].ts_us == epoch_us(2)


@pytest.mark.parametrize(
    ("earlier_s", "later_s", "tick_s", "expected"),
    [
        pytest.param(-3000, -2700, 1, {"beside", "starved"}, id="a backlog"),
        pytest.param(-3000, -2985, 1, set(), id="a clock that is behind"),
        pytest.param(-3000, -2700, 300, set(), id="the same with a long tick"),
        pytest.param(-3000, -4, 1, set(), id="back from a repair"),
    ],
)
def test_only_a_backlog_holds_up_nodes_and_not_those_of_a_partition_that_keeps_up(
    earlier_s, later_s, tick_s, expected
):
    def pulse(second, partition):
        return Pulse(epoch_us(second), tick_s * 1000, "measured", (), partition)

    still = {"beside": pulse(-3000, "0"), "starved": pulse(-3000, "1"), "dead": pulse(-3000, "2")}
    before = still | {"sender": pulse(earlier_s, "0"), "live": pulse(-14, "2")}
    after = still | {"sender": pulse(later_s, "0"), "live": pulse(-4, "2")}
    assert held_up(before, after, 10 * MICRO, epoch_us(0)) == expected
