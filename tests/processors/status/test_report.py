import os
import shutil
import socket
import sqlite3
import subprocess
import time
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from rackpulse.config.settings import Settings
from rackpulse.model import SAMPLES_TOPIC, Event
from rackpulse.processors.ingest.checkpoints import Checkpoint, Checkpoints, PartitionState
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.status import flow, spools
from rackpulse.processors.status.report import examine
from rackpulse.processors.status.store import read_checkpoint_status
from rackpulse.stream.interface import Partition
from rackpulse.stream.kafka import offsets
from rackpulse.stream.spool.queue import Spool
from tests.support.samples import PARTITION, at, ingest, packed, records, sample
from tools.local_kafka import free_port

CPU = {"cores": 4}


def report_on(data, now=None, **settings):
    """A node's name of its own keeps this machine's real spool out."""
    return examine(
        Settings.from_keys(**{"data": getattr(data, "folder", data), "node": uuid.uuid4().hex} | settings),
        now,
    )


def figure(report, name, subject=None):
    [found] = [one for one in report.figures if (one.measure.name, one.subject) == (name, subject)]
    return found.value, found.state


def checkpoint(store, partition, offset, saved_s=0, tick_ms=1000, **fields):
    stream, number = partition.split(".")
    state = PartitionState(offset, **{"rules": {"n1": NodeState(tick_ms=tick_ms)}} | fields)
    Checkpoints(store.storage).save(Checkpoint.of(Partition(stream, int(number)), state))
    path = store.folder / "checkpoints" / partition / f"{offset:020}.msgpack"
    os.utime(path, (at(saved_s).timestamp(),) * 2)
    return path


def tree(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.fixture(autouse=True)
def free_bytes(monkeypatch):
    usage = SimpleNamespace(free=10**12)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


@pytest.fixture
def spool(store):
    with Spool(store.folder / "spool", "writer") as spool:
        yield spool


def test_without_a_store_or_spool_all_is_unknown_and_nothing_is_made(tmp_path):
    report = report_on(tmp_path / "store", spool=tmp_path / "spool")
    assert {(one.value, one.state) for one in report.figures} == {(None, "unknown")}
    assert report.verdict == "unknown"
    assert not tree(tmp_path)


def test_examining_changes_no_file(store):
    with Spool(store.folder / "spool", "writer") as spool:
        spool.append_samples([sample(0)])
    before = tree(store.folder)
    report = report_on(store, at(1))
    assert figure(report, "spool_waiting_messages") == (1, "ok")
    assert figure(report, "agent_up") == (0, "bad")
    assert tree(store.folder) == before


@pytest.mark.parametrize(
    ("sent", "stored", "tick_ms", "now_s", "expected"),
    [
        (10, 7, 1000, 5, (3, "ok")),
        (10, 7, 1000, 70, (3, "bad")),
        (10, 9, 600_000, 601, (1, "ok")),
        (10, 10, 1000, 7000, (0, "ok")),
        (100, 7, 1000, 5, (93, "bad")),
        (100, 7, 100, 5, (93, "ok")),
        (10, None, 1000, 5, (10, "bad")),
        (10, 11, 1000, 5, (None, "bad")),
    ],
    ids=["usual", "stalled", "slow ticks", "idle", "behind", "quick ticks", "never stored", "older copy"],
)
def test_lag_is_the_spools_end_beyond_the_checkpoint(store, spool, sent, stored, tick_ms, now_s, expected):
    spool.append_samples(map(sample, range(sent)))
    if stored:
        checkpoint(store, f"spool-{spool.id}.0", stored - 1, tick_ms=tick_ms)
        checkpoint(store, f"spool-{spool.id}.0", stored, tick_ms=tick_ms)
    report = report_on(store, at(now_s))
    assert figure(report, "partition_lag_messages", "0") == expected
    assert figure(report, "lag_messages")[0] == expected[0]


def test_a_store_that_kafka_feeds_has_no_known_lag_without_kafka(store):
    with Spool(store.folder / "spool", "writer") as left_over:
        checkpoint(store, f"spool-{left_over.id}.0", 0, saved_s=-9000)
    checkpoint(store, "kafka-ab.3", 50)
    report = report_on(store, at(1))
    assert figure(report, "lag_messages") == (None, "unknown")
    assert figure(report, "last_progress_timestamp_seconds") == (at(0).timestamp(), "ok")
    assert report.verdict == "unknown"


def test_a_spool_that_feeds_something_else_gives_no_lag(store, spool):
    spool.append_samples(map(sample, range(3)))
    spool.release(3)
    assert figure(report_on(store, at(3)), "lag_messages") == (None, "unknown")


@pytest.mark.parametrize("hangs", [False, True])
def test_kafka_that_is_away_is_bad_and_the_rest_is_told(store, monkeypatch, hangs):
    monkeypatch.setattr(offsets, "REQUEST_TIMEOUT_MS", 100)
    checkpoint(store, "kafka-ab.0", 50)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        report = report_on(store, at(1), kafka=f"127.0.0.1:{mute.getsockname()[1] if hangs else free_port()}")
    assert figure(report, "kafka_up") == (0, "bad")
    assert figure(report, "lag_messages") == (None, "unknown")
    assert figure(report, "dead_letters_total") == (0, "ok")


def test_an_import_is_no_progress(store):
    checkpoint(store, "kafka-ab.0", 50)
    ingest(store, sample(0, cpu=CPU, origin="imported"))
    assert figure(report_on(store), "last_progress_timestamp_seconds") == (at(0).timestamp(), "bad")


def test_the_last_checkpoint_but_one_stands_in_for_a_damaged_one(store, spool):
    spool.append_samples(map(sample, range(10)))
    older, newer = (checkpoint(store, f"spool-{spool.id}.0", offset) for offset in (4, 8))
    newer.write_bytes(b"\x85")
    assert figure(report_on(store), "lag_messages")[0] == 6
    older.write_bytes(b"")
    report = report_on(store)
    for name in ("lag_messages", "last_progress_timestamp_seconds", "dead_letters_total"):
        assert figure(report, name) == (None, "unknown")


def test_dead_letters_are_bad_while_they_come(store):
    ingest(store, b"junk", b"", sample(0))
    assert figure(report_on(store), "dead_letters_total") == (2, "bad")
    assert figure(report_on(store, datetime.now(UTC) + timedelta(hours=2)), "dead_letters_total") == (
        2,
        "note",
    )
    ingest(store, sample(1))
    assert figure(report_on(store), "dead_letters_total") == (2, "note")


def test_counts_add_up_over_partitions_and_former_streams(store):
    checkpoint(store, "kafka-old.0", 9, saved_s=-9000, expired_messages=100)
    checkpoint(store, "kafka-new.0", 5, expired_messages=20)
    checkpoint(store, "kafka-new.0", 6, expired_messages=20)
    assert figure(report_on(store, at(1)), "expired_messages_total") == (120, "note")
    checkpoint(store, "kafka-new.1", 7, expired_messages=3)
    assert figure(report_on(store, at(1)), "expired_messages_total") == (123, "bad")


def test_without_the_receipts_losses_are_unknown(store):
    shutil.rmtree(store.folder / "tables" / "receipts")
    assert figure(report_on(store), "lost_samples") == (None, "unknown")


def test_holes_are_bad_for_an_hour_and_a_late_start_is_none(store):
    ingest(store, *(sample(second) for second in (0, 1, 5, 8)), sample(40, "late"), sample(41, "late"))
    report = report_on(store, at(50))
    assert figure(report, "lost_samples") == figure(report, "node_lost_samples", "n1") == (3 + 2, "bad")
    assert figure(report, "samples_before_store") == (40, "ok")
    assert figure(report_on(store, at(3700)), "lost_samples") == (5, "note")


def test_a_node_is_silent_against_the_newest_sample_until_it_is_retired(store):
    week_s = 7 * 86_400
    last_s = {"retired": 0, "quiet": week_s, "slow": week_s + 80, "live": week_s + 100}
    ingest(store, *(sample(second, node, cpu=CPU) for node, second in last_s.items()))
    report = report_on(store, at(week_s + 101))
    assert (figure(report, "nodes"), figure(report, "silent_nodes")) == ((3, "ok"), (1, "bad"))
    assert figure(report, "last_seen_timestamp_seconds", "quiet") == (at(week_s).timestamp(), "bad")


def test_a_name_clash_is_bad_for_as_long_as_it_lasts(store):
    crowded = Event(round(at(0).timestamp() * 1e6), "too_many_devices", "Over the limit")
    first = [sample(0, cpu=CPU, spool_id=name) for name in "ab"] + [sample(0, "n2", events=[crowded])]
    ingest(store, *first, *(sample(7200, cpu=CPU, spool_id=name, sequence=1) for name in "ab"))
    assert figure(report_on(store, at(1)), "nodes_with_too_many_devices") == (1, "bad")
    report = report_on(store, at(7201))
    assert figure(report, "name_clashes") == (1, "bad")
    assert figure(report, "nodes_with_too_many_devices") == (0, "ok")
    assert figure(report_on(store, at(9000)), "name_clashes") == (0, "ok")


def test_duplicate_host_names_in_two_partitions_are_a_clash_and_a_node_that_moved_is_not(store):
    for number, moved_us in [(0, [1, 1]), (1, [2, 3])]:
        for offset, ts_us in enumerate(moved_us):
            rules = {"twin": NodeState(ts_us=offset), "moved": NodeState(ts_us=ts_us)}
            checkpoint(store, f"kafka-a.{number}", offset, rules=rules)
    assert figure(report_on(store, at(1)), "name_clashes") == (1, "bad")
    assert figure(report_on(store, at(900)), "name_clashes") == (0, "ok")


def test_sizes_are_those_that_find_gives(store, free_bytes):
    ingest(store, sample(0, cpu=CPU))
    free_bytes.free = 999_000_000
    report = report_on(store)

    def found(*folders):
        listing = subprocess.check_output(["find", *folders, "-type", "f", "-printf", "%s\n"])
        return [int(line) for line in listing.split()]

    minutes = found(*store.folder.glob("tables/*_1m"))
    assert figure(report, "store_bytes", "minutes") == (sum(minutes), "ok")
    assert figure(report, "store_files", "minutes") == (len(minutes), "ok")
    raw = (
        "cpu",
        "gpu",
        "nic",
        "job_usage",
        "slow",
        "pending_jobs",
    )  # As docs/concepts/retention.md lists them.
    in_raw = found(*(store.folder / "tables" / name for name in raw))
    assert figure(report, "store_bytes", "raw") == (sum(in_raw), "ok")
    whole = sum(one.value for one in report.figures if one.measure.name == "store_bytes")
    assert whole == sum(found(store.folder / "tables", store.folder / "checkpoints"))
    assert figure(report, "store_free_bytes") == (999_000_000, "bad")


def test_files_that_were_set_aside_are_listed_and_bad_for_an_hour(store, spool):
    names = ["checkpoints/a.0/1.damaged", "cluster-rules/2.damaged", "tables/cpu/_torn/3", "spool/4.damaged"]
    for path in (store.folder / name for name in names):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    os.utime(path, (0, 0))  # A spool is renamed, long after it was written.
    for hours, state in [(0, "bad"), (2, "note")]:
        report = report_on(store, datetime.now(UTC) + timedelta(hours=hours))
        assert figure(report, "store_set_aside_files") == (3, state)
        assert figure(report, "spool_set_aside_files") == (1, state)
        for name in names:
            assert figure(report, "set_aside_timestamp_seconds", str(store.folder / name))[1] == state


def test_a_damaged_table_leaves_the_other_figures(store):
    ingest(store, sample(0, cpu=CPU))
    for file in store.folder.glob("tables/cpu/period=*/*.parquet"):
        file.write_bytes(b"cut")
    report = report_on(store)
    assert figure(report, "store_unreadable_files") == (1, "bad")
    assert figure(report, "unreadable_file", str(file))[1] == "bad"
    assert figure(report, "lost_samples") == (0, "ok")


def test_a_newer_store_or_spool_is_not_interpreted(store, spool):
    (store.folder / "store.json").write_text('{"format": 99, "id": "a"}')
    with closing(sqlite3.connect(spool.folder / f"{SAMPLES_TOPIC}.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    report = report_on(store)
    assert all(one.value is None and "format 99" in one.detail.replace("(", "") for one in report.figures)


def test_a_damaged_spool_is_unknown(store):
    (store.folder / "spool").mkdir()
    (store.folder / "spool" / f"{SAMPLES_TOPIC}.sqlite").write_bytes(b"junk" * 2000)
    report = report_on(store)
    assert figure(report, "spool_waiting_messages") == figure(report, "lag_messages") == (None, "unknown")


def test_a_node_without_a_store_is_judged_by_its_spool(tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "find_spool_of_agent", lambda _: tmp_path / "odd?#% name")
    with Spool(tmp_path / "odd?#% name", "writer", limit_bytes=1) as spool:  # It keeps only the newest.
        spool.append_samples(map(sample, range(4)))
        report = report_on(Settings().data, at(5))
        assert figure(report, "spool_waiting_messages") == (1, "ok")
        assert figure(report, "spool_dropped_messages_total") == (3, "note")
        assert report.verdict == "ok"
        assert report_on(Settings().data, at(70)).verdict == "bad"
        assert report_on(tmp_path / "unmounted", at(5)).verdict == "unknown"


def test_a_pipeline_that_keeps_up_is_healthy(store, spool):
    now_s = int(time.time() - at(0).timestamp())
    spool.append_samples([sample(now_s, cpu=CPU)])
    partition, pipeline = spool.partition, Pipeline(store)
    pipeline.assign([partition])
    pipeline.process({partition: records(record.payload for _, record in spool.read(0, 10**6))})
    pipeline.commit_tables()
    pipeline.save_checkpoints()
    assert {one.state for one in report_on(store, at(now_s + 1)).figures} == {"ok"}


@pytest.mark.parametrize(("waiting", "expected"), [(85, (0, "note")), (5, (1, "bad"))])
def test_a_node_whose_samples_wait_in_a_backlog_is_not_silent(store, monkeypatch, waiting, expected):
    async def fetch_offset_ranges(_):
        return {lagging: range(1 + waiting), current: range(1)}

    lagging, current = Partition("kafka-a", 0), Partition("kafka-a", 1)
    pipeline = Pipeline(store)
    pipeline.assign([lagging, current])
    pipeline.process(
        {lagging: records([sample(0, "n1", cpu=CPU)]), current: records([sample(90, "n2", cpu=CPU)])}
    )
    pipeline.commit_tables()
    pipeline.save_checkpoints()
    monkeypatch.setattr("rackpulse.processors.status.report.fetch_offset_ranges", fetch_offset_ranges)
    assert figure(report_on(store, at(91), kafka="127.0.0.1:1"), "silent_nodes") == expected


def test_a_backlog_is_measured_in_samples_however_many_a_message_holds(store):
    for first in (0, 10):
        ingest(
            store, *(message for n in (first, first + 5) for message in packed(*map(sample, range(n, n + 5))))
        )
    status = read_checkpoint_status(store.folder)
    held = {PARTITION: range(4 + 60)}
    assert flow.waits_by_node(held, status) == {"n1": timedelta(minutes=5)}
    assert flow.lag(held, status, datetime.now(UTC))[0].state == "bad"
