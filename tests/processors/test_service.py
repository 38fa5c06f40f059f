import asyncio
import errno
import json
import math
import threading
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace

import duckdb
import pytest
from msgspec.structs import replace

from rackpulse.config.alerts import AlertThresholds
from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, decode_alert, decode_dead_letter
from rackpulse.processors import failures, service
from rackpulse.processors.ingest import consumer
from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.maintenance import compactor, tasks
from rackpulse.processors.opening import open_processor
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.processors.rules.cluster import runner
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.status.report import examine
from rackpulse.sinks.storage import s3_access
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance import rollup, vacuum
from rackpulse.stream.interface import StreamUnavailableError
from rackpulse.stream.spool.queue import Spool
from rackpulse.stream.spool.stream import LocalStream
from rackpulse.system.errors import RackpulseError
from tests.support.programs import wait_until
from tests.support.s3_proxy import fail_after_writing, throttle
from tests.support.samples import column, query, sample

pytestmark = pytest.mark.slow


async def drain(store, spool):
    stopped = asyncio.Event()
    stopped.set()
    async with open_processor(Settings(data=store.folder), spool.folder) as processor:
        await processor.run(stopped)


def published(spool, topic):
    with Spool(spool.folder, "reader", topic) as output:
        return [record.payload for _, record in output.read(0, 10**7)]


async def test_a_bad_message_becomes_a_dead_letter_and_the_stream_goes_on(store, tmp_path):
    with Spool(tmp_path / "spool", "writer") as spool:
        spool.append_samples([sample(0, nic={"tx_bytes": 0})])
        spool.append(b"n1", b"\x93\x03\xff\x00")
        spool.append_samples([sample(1, nic={"tx_bytes": 9})])
        await drain(store, spool)
        assert spool.waiting() == 0
    [letter] = map(decode_dead_letter, published(spool, DEAD_LETTERS_TOPIC))
    assert (letter.offset, letter.payload) == (1, b"\x93\x03\xff\x00")
    assert "wire version 3" in letter.reason
    assert column(store, "tx_bytes", "nic") == [None, 9]


async def test_input_is_kept_until_its_alert_is_published(store, tmp_path, monkeypatch):
    async def refuse(*_):
        raise StreamUnavailableError("away")

    with Spool(tmp_path / "spool", "writer") as spool:
        spool.append_samples(sample(n, nic={"symbol_errors": n}) for n in range(2))
        with monkeypatch.context() as patches:
            patches.setattr(LocalStream, "publish", refuse)
            await drain(store, spool)
        assert (spool.waiting(), column(store, "symbol_errors", "nic")) == (2, [None, 1])
        await drain(store, spool)
        assert (spool.waiting(), column(store, "symbol_errors", "nic")) == (0, [None, 1])
    assert len(published(spool, "rackpulse.alerts")) == 1


async def test_the_timer_stores_lone_samples_and_maintenance_follows(store, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    monkeypatch.setattr(tasks, "VIEWS_FILE_EVERY_S", 0.1)
    monkeypatch.setattr(rollup, "MAX_PENDING_FILES", 4)

    def rows_in_views_file():
        with duckdb.connect(store.views_file, read_only=True) as connection:
            return connection.sql("select count(*) from cpu").fetchall()[0][0]

    def feed_and_watch(spool):
        for second in range(9):
            spool.append_samples([sample(second, cpu={"cores": 1})])
            wait_until(lambda rows=second + 1: query(store, "select count(*) from cpu") == [(rows,)])
        wait_until(lambda: rows_in_views_file() == 9)
        wait_until(lambda: len(store.open_tables()["cpu"].files()) < 8)

    with Spool(tmp_path / "spool", "writer") as spool:
        async with running(store, spool):
            await asyncio.to_thread(feed_and_watch, spool)
    assert query(store, "select count(*), count(distinct ts) from cpu") == [(9, 9)]


@asynccontextmanager
async def running(store, spool, settings=None):
    """Gives a way to wait for a condition, which fails if the processor ends first."""

    async def until(condition):
        await asyncio.to_thread(wait_until, lambda: task.done() or condition())
        assert not task.done()

    stop = asyncio.Event()
    async with open_processor(replace(settings or Settings(), data=store.data), spool.folder) as processor:
        task = asyncio.create_task(processor.run(stop))
        try:
            yield until
        finally:
            stop.set()
            await task


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    monkeypatch.setattr(runner, "ROUND_EVERY_S", 0.1)
    monkeypatch.setattr(tasks, "JOBS_EVERY_S", 0.1)
    monkeypatch.setattr(failures, "FIRST_BACKOFF_S", 0)


@pytest.mark.contains_errors
@pytest.mark.parametrize(
    ("owner", "name", "task"),
    [
        (compactor, "next_merge", "compact"),
        (JobSummaries, "catch_up", "summarise jobs"),
        (ClusterRules, "judge_nodes", "look for silent nodes"),
        (ClusterRules, "follow_jobs", "run the job rules"),
        (tasks, "refresh_views_file", "refresh the views file"),
        (NodeContext, "finding", "run the rule gpu_remap"),
    ],
)
async def test_a_failing_task_stops_no_storing_and_is_shown_and_alerted_until_it_recovers(
    store, tmp_path, monkeypatch, caplog, hurried, owner, name, task
):
    def out_of_memory(*_, **__):
        raise duckdb.OutOfMemoryException("could not allocate")

    def stores_a_sample():
        spool.append_samples([sample(next(seconds), gpu={"remap_failed": 1})])
        return True

    def failing():
        report = examine(Settings(data=store.folder, spool=spool.folder))
        return [one.subject for one in report.figures if one.measure.part == "tasks" and one.subject]

    def alerts():
        return query(store, "select state, summary from alerts where rule = 'processor_error'")

    seconds, settings = count(), Settings.from_keys(alert_thresholds=AlertThresholds(resolve_after_s=0))
    with Spool(tmp_path / "spool", "writer") as spool, monkeypatch.context() as patches:
        patches.setattr(owner, name, out_of_memory)
        async with running(store, spool, settings) as until:
            await until(lambda: stores_a_sample() and alerts() and any(task in one for one in failing()))
            assert "OutOfMemoryException: could not allocate" in alerts()[0][1]
            patches.undo()
            monkeypatch.setattr(failures, "LISTED_AFTER_RECOVERY_S", 0)
            await until(lambda: not failing() and {state for state, _ in alerts()} == {"resolved"})
    assert query(store, "select count(*) from gpu") == [(next(seconds),)]
    assert "processor_error" in {decode_alert(one).rule for one in published(spool, ALERTS_TOPIC)}
    assert not any(record.exc_info for record in caplog.records)


@pytest.mark.contains_errors
@pytest.mark.parametrize("error", [StreamUnavailableError, RackpulseError])
async def test_a_cluster_alert_that_cannot_be_published_holds_back_no_checkpoint_and_is_not_lost(
    store, tmp_path, monkeypatch, hurried, error
):
    async def refuse_alerts(stream, messages):
        if any(message.topic == ALERTS_TOPIC for message in messages):
            raise error("refused")
        await real(stream, messages)

    real = LocalStream.publish
    with Spool(tmp_path / "spool", "writer") as spool:
        for _ in range(10):
            spool.append(b"n1", b"junk")
        with monkeypatch.context() as patches:
            patches.setattr(LocalStream, "publish", refuse_alerts)
            async with running(store, spool) as until:
                await until(lambda: query(store, "select rule from alerts"))
                spool.append_samples([sample(0, cpu={"cores": 1})])
                await until(lambda: spool.waiting() == 0)
        await drain(store, spool)
    assert [decode_alert(one).rule for one in published(spool, ALERTS_TOPIC)].count("dead_letters") == 1


async def test_storing_resumes_after_a_full_quota_and_ends_on_any_other_error(
    store, tmp_path, monkeypatch, caplog, hurried
):
    def fail_once(*arguments):
        if errors:
            raise errors.pop()
        real(*arguments)

    real, errors = Checkpoints.save, [OSError(errno.EDQUOT, "")]
    monkeypatch.setattr(Checkpoints, "save", fail_once)
    with Spool(tmp_path / "spool", "writer") as spool:
        spool.append_samples(sample(n, nic={"tx_bytes": n}) for n in range(2))
        async with running(store, spool) as until:
            await until(lambda: spool.waiting() == 0)
        assert "Waiting for room" in caplog.text
        assert column(store, "tx_bytes", "nic") == [None, 1]

        errors.append(OSError(errno.EIO, ""))
        spool.append_samples([sample(2)])
        async with open_processor(Settings(data=store.folder), spool.folder) as processor:
            with pytest.RaisesGroup(pytest.RaisesExc(RackpulseError, match="Input/output error")):
                await processor.run(asyncio.Event())


async def test_a_run_with_one_sweep_adds_its_time_to_the_ages_of_unused_files(store, tmp_path, monkeypatch):
    clock = SimpleNamespace(now_s=0, monotonic=lambda: clock.now_s)
    monkeypatch.setattr(vacuum, "time", clock)
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    (store.folder / ".left.tmp").touch()
    ages, stop = store.folder / vacuum.UNUSED_FILE, asyncio.Event()
    async with open_processor(Settings(data=store.folder), tmp_path / "spool") as processor:
        running = asyncio.create_task(processor.run(stop))
        await asyncio.to_thread(wait_until, ages.exists)
        clock.now_s = 300
        stop.set()
        await running
    assert json.loads(ages.read_text())[".left.tmp"] == 300


async def test_alerts_do_not_wait_for_a_flush_and_one_that_hangs_stops_the_consuming(
    store, tmp_path, monkeypatch
):
    def commit(*arguments):
        has_begun.set()
        may_end.wait()
        real(*arguments)

    def alerts():
        with Spool(spool.folder, "follower", "rackpulse.alerts") as topic:
            return topic.end_offset()

    def feed_and_watch():
        spool.append_samples([sample(0, nic={"symbol_errors": 0})])
        has_begun.wait()
        spool.append_samples([sample(1, nic={"symbol_errors": 1})])
        wait_until(lambda: alerts() == 1)
        assert query(store, "from nic") == []
        monkeypatch.setattr(consumer, "FLUSH_OVERDUE_S", 0)
        wait_until(is_waiting.is_set)

    async def finish_flush(self):
        if has_begun.is_set():
            is_waiting.set()
        return await real_finish(self)

    has_begun, may_end, is_waiting = (threading.Event() for _ in range(3))
    real, real_finish = Pipeline.commit_tables, consumer.Consumer.finish_flush
    monkeypatch.setattr(
        Pipeline, "commit_tables", lambda self, flush: commit(self, flush) if flush.rows else None
    )
    monkeypatch.setattr(consumer.Consumer, "finish_flush", finish_flush)
    with Spool(tmp_path / "spool", "writer") as spool:
        async with running(store, spool):
            try:
                await asyncio.to_thread(feed_and_watch)
            finally:
                may_end.set()
    assert column(store, "symbol_errors", "nic") == [None, 1]


@pytest.mark.contains_errors
async def test_samples_wait_while_the_bucket_is_away_and_are_then_stored_once(
    proxy, bucket, tmp_path, hurried, monkeypatch, caplog
):
    monkeypatch.setattr(s3_access, "MAX_RETRIES", 0)
    monkeypatch.setattr(service, "RETRY_BUCKET_S", 0.1)
    store = Store(bucket)
    with Spool(tmp_path / "spool", "writer") as spool:
        async with running(store, spool) as until:
            spool.append_samples([sample(0, nic={"tx_bytes": 0})])
            await until(lambda: not spool.waiting())
            proxy.fail(r"PUT .*/nic/_delta_log", fail_after_writing)
            proxy.fail(r"PUT .*/(locks|checkpoints)/", throttle, math.inf)
            spool.append_samples([sample(second, nic={"tx_bytes": second**2}) for second in (1, 2)])
            await until(lambda: "Waiting, with the samples left in the stream" in caplog.text)
            assert spool.waiting() == 2
            proxy.mend()
            await until(lambda: not spool.waiting())
    assert column(store, "tx_bytes", "nic") == [None, 1, 3]
