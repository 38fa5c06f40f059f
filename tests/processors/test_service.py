import asyncio

import duckdb

from rackpulse.model import DEAD_LETTERS_TOPIC, decode_dead_letter
from rackpulse.model.settings import Settings
from rackpulse.processors import service, upkeep
from rackpulse.processors.opening import open_processor
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.sinks.table import list_files, read_snapshot
from rackpulse.stream.interface import StreamUnavailableError
from rackpulse.stream.local import LocalStream
from rackpulse.stream.spool import Spool
from tests.support.programs import wait_until
from tests.support.samples import column, query, sample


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
        spool.append(b"n1", b"\x93\x02\xff\x00")
        spool.append_samples([sample(1, nic={"tx_bytes": 9})])
        await drain(store, spool)
        assert spool.waiting() == 0
    [letter] = map(decode_dead_letter, published(spool, DEAD_LETTERS_TOPIC))
    assert (letter.offset, letter.payload) == (1, b"\x93\x02\xff\x00")
    assert "wire version 2" in letter.reason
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


async def test_the_timer_stores_lone_samples_and_upkeep_follows(store, tmp_path, monkeypatch):
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    monkeypatch.setattr(upkeep, "VIEWS_FILE_EVERY_S", 0.1)

    def rows_in_views_file():
        with duckdb.connect(store.views_file, read_only=True) as connection:
            return connection.sql("select count(*) from cpu").fetchall()[0][0]

    def feed_and_watch(spool):
        for second in range(9):
            spool.append_samples([sample(second, cpu={"cores": 1})])
            wait_until(lambda rows=second + 1: query(store, "select count(*) from cpu") == [(rows,)])
        wait_until(lambda: rows_in_views_file() == 9)
        wait_until(lambda: len(list_files(read_snapshot(store.folder / "tables/cpu"))) < 8)

    stop = asyncio.Event()
    with Spool(tmp_path / "spool", "writer") as spool:
        async with open_processor(Settings(data=store.folder), spool.folder) as processor:
            running = asyncio.create_task(processor.run(stop))
            try:
                await asyncio.to_thread(feed_and_watch, spool)
            finally:
                stop.set()
                await running
    assert query(store, "select count(*), count(distinct ts) from cpu") == [(9, 9)]


async def test_samples_are_stored_while_the_clusters_rules_fail(store, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(service, "FLUSH_EVERY_S", 0.1)
    monkeypatch.setattr(service, "ROUND_EVERY_S", 0.1)
    monkeypatch.setattr(ClusterRules, "hear", lambda *_: 1 / 0)
    stop = asyncio.Event()
    with Spool(tmp_path / "spool", "writer") as spool:
        async with open_processor(Settings(data=store.folder), spool.folder) as processor:
            running = asyncio.create_task(processor.run(stop))
            try:
                await asyncio.to_thread(
                    wait_until, lambda: "ZeroDivisionError" in caplog.text or running.done()
                )
                spool.append_samples([sample(0, cpu={"cores": 3})])
            finally:
                stop.set()
                await running
    assert column(store, "cores", "cpu") == [3]
    assert caplog.text.count("Could not run the cluster's rules") == 1
