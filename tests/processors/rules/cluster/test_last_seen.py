from pathlib import Path

from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.last_seen import LastSeen
from tests.support.jobs import epoch_us, usage
from tests.support.samples import sample

NOW_US = epoch_us(5)


def test_last_samples_follow_the_checkpoints_of_all_partitions(site):
    last_seen = LastSeen(Checkpoints(site.store.storage))
    assert last_seen.read(NOW_US) == {}
    site.report_alive(0, "n1", "n2")
    assert last_seen.read(NOW_US).keys() == {"n1", "n2"}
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
    assert last_seen.read(NOW_US) == {
        "n1": LastSample(epoch_us(5), 5000, "simulated", ("7",), "test.1", {site.topic[0].id}),
        "n2": LastSample(epoch_us(0), 1000, "measured", (), "test.0"),
    }


def test_a_node_that_moves_counts_where_it_sent_last(site):
    last_seen = LastSeen(Checkpoints(site.store.storage))
    for second, partition in enumerate([0, 1, 0]):
        site.send(sample(second), partition=partition, with_tables=False)
        assert last_seen.read(NOW_US)["n1"].partition == f"test.{partition}"


def test_a_damaged_checkpoint_leaves_what_was_known(site):
    last_seen = LastSeen(Checkpoints(site.store.storage))
    site.report_alive(0, "n1", "n2")
    last_seen.read(NOW_US)
    site.report_alive(1, "n1", "n2")
    max((site.store.folder / "checkpoints/test.1").iterdir()).write_bytes(b"\xc1")
    assert {node: one.ts_us for node, one in last_seen.read(NOW_US).items()} == {
        "n1": epoch_us(0),
        "n2": epoch_us(1),
    }


def test_a_checkpoint_that_is_replaced_during_the_first_read_is_not_missed(site, monkeypatch):
    def replaced_first(file):
        monkeypatch.setattr(Path, "read_bytes", read_bytes)
        site.report_alive(1, "n1")
        site.report_alive(2, "n1")  # Two are kept.
        return read_bytes(file)

    site.report_alive(0, "n1")
    read_bytes = Path.read_bytes
    monkeypatch.setattr(Path, "read_bytes", replaced_first)
    assert LastSeen(Checkpoints(site.store.storage)).read(NOW_US)["n1"].ts_us == epoch_us(2)


def test_a_last_sample_from_a_clock_ahead_does_not_hide_the_nodes_later_ones_elsewhere(site):
    site.send(sample(8 * 3600, sequence=0), partition=0, with_tables=False)
    last_seen = LastSeen(Checkpoints(site.store.storage))
    last_seen.read(NOW_US)
    site.send(sample(1), partition=1, with_tables=False)
    for reader in (last_seen, LastSeen(Checkpoints(site.store.storage))):
        assert reader.read(NOW_US)["n1"].ts_us == epoch_us(1)
