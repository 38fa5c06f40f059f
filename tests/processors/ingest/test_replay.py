"""Dead letters are stored once a processor can read them. An older one reads only wire version 0."""

import asyncio
from contextlib import contextmanager
from unittest.mock import patch

import pytest

from rackpulse.config.settings import Settings
from rackpulse.model import SAMPLES_TOPIC, encode, messages, packed
from rackpulse.processors.ingest import partition
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.opening import open_processor
from rackpulse.sinks.tables.table import Table
from rackpulse.stream.interface import StreamUnavailableError
from rackpulse.stream.spool.queue import Spool
from rackpulse.stream.spool.stream import LocalStream
from tests.support.samples import column, query, sample
from tests.support.samples import packed as packed_samples

pytestmark = pytest.mark.slow


class Killed(BaseException):
    pass


@contextmanager
def release(*versions):
    def version_of(payload):
        if (version := payload[3]) not in versions:  # It follows the array's header.
            raise messages.BadMessageError(f"the message has wire version {version}")
        return version

    with (
        patch.object(packed, "version_of", version_of),
        patch.object(partition, "model_digest", lambda: str(versions)),
    ):
        yield


class Site:
    def __init__(self, store, folder, broker=None):
        self._store, self._folder, self._broker = store, folder, broker

    async def send(self, seconds, version, node="n1", **envelope):
        """The counter stands at the square of the second."""
        payloads = [
            encode(
                sample(n, node, version=version, cpu={"cores": n + 1}, nic={"tx_bytes": n * n}, **envelope)
            )
            for n in seconds
        ]
        if self._broker:
            await self.process()  # It creates the topics.
            await self._broker.send(payloads)
            return
        with Spool(self._folder, "writer", SAMPLES_TOPIC) as spool:
            for payload in payloads:
                spool.append(node.encode(), payload)

    async def process(self):
        stopped = asyncio.Event()
        stopped.set()
        kafka = self._broker and self._broker.access.addresses
        async with open_processor(
            Settings.from_keys(data=self._store.folder, kafka=kafka, partitions=1), self._folder
        ) as one:
            await one.run(stopped)


@pytest.fixture
def site(store, tmp_path):
    return Site(store, tmp_path / "spool")


def assert_whole(store, count):
    """Every sample once, in the raw rows, the windows and the ledger, and the counter's whole growth."""
    assert column(store, "cores", "cpu") == list(range(1, count + 1))
    for view in ("nic", "nic_1m", "nic_1h"):
        assert query(store, f"select sum(tx_bytes) from {view}") == [((count - 1) ** 2,)]
    assert query(store, "select sum(samples) from cpu_1h") == [(count,)]
    assert query(store, "select sum(covered_s) from efficiency_1h") == [(count,)]
    assert query(store, "from gaps") == []


async def agents_first(site):
    with release(0):
        await site.send(range(3), version=0)
        await site.send([3, 4, 4, 5], version=1)  # With a resend.
        await site.process()


async def test_samples_of_agents_that_were_upgraded_first_get_their_increases(store, site):
    await agents_first(site)
    assert column(store, "cores", "cpu") == [1, 2, 3]
    await site.send(range(6, 8), version=1)
    for versions in [(0, 1), (0, 1), (0, 1, 2)]:  # The upgrade, a restart, and another upgrade.
        with release(*versions):
            await site.process()
        assert column(store, "tx_bytes", "nic") == [None, 1, 3, 5, 7, 9, 11, 13]
        assert_whole(store, 8)


async def test_packed_samples_that_an_older_processor_refused_are_stored_once(store, site, tmp_path):
    sent = [sample(n, cpu={"cores": n + 1}, nic={"tx_bytes": n * n}) for n in range(8)]
    with Spool(tmp_path / "spool", "writer") as spool:
        for payload in [encode(sent[0]), *packed_samples(*sent[1:4]), *packed_samples(*sent[2:])]:
            spool.append(b"n1", payload)
    for versions, count in [((1,), 1), ((1, 2), 8), ((1, 2, 3), 8)]:
        with release(*versions):
            await site.process()
        assert len(column(store, "cores", "cpu")) == count
    assert_whole(store, 8)


async def test_the_same_through_kafka(store, tmp_path, broker):
    site = Site(store, None, broker)
    await agents_first(site)
    with release(0, 1):
        await site.send(range(6, 8), version=1)
        await site.process()
    assert column(store, "tx_bytes", "nic") == [None, 1, 3, 5, 7, 9, 11, 13]


async def test_samples_that_later_ones_have_passed_are_stored_without_counting_their_growth_again(
    store, site
):
    await agents_first(site)
    await site.send(range(6, 8), version=0)  # The agent was put back.
    with release(0):
        await site.process()
    assert query(store, "select samples from gaps") == [(3,)]
    for versions in [(0, 1), (0, 1, 2)]:
        with release(*versions):
            await site.process()
        assert column(store, "tx_bytes", "nic") == [None, 1, 3, None, None, None, 6 * 6 - 2 * 2, 13]
        assert_whole(store, 8)


async def test_an_agent_that_was_put_back_with_a_new_spool_has_its_growth_counted_once(store, site):
    with release(0):
        await site.send(range(3), version=0)
        await site.send(range(3, 6), version=1)
        await site.send([6], version=0, spool_id="new", sequence=0)
        await site.process()
    await site.send([7], version=0, spool_id="new", sequence=1)
    with release(0, 1):
        await site.process()
    assert_whole(store, 8)


async def test_letters_that_stay_unreadable_wait_for_a_later_release(store, site):
    with release(0):
        await site.send(range(2), version=3)
        await site.send(range(2), version=1, node="n2")
        await site.process()
    for versions, nodes in [((0, 1), ["n2"] * 2), ((0, 1, 3), ["n1"] * 2 + ["n2"] * 2)]:
        with release(*versions):
            await site.process()
        assert sorted(column(store, "node", "cpu")) == nodes


async def test_nodes_past_the_limit_are_stored_once_it_is_raised(store, site, monkeypatch):
    await site.send([0], version=1, node="first")
    await site.send(range(3), version=1)
    with monkeypatch.context() as patches:
        patches.setattr(partition, "MAX_NODES", 1)
        await site.process()
    await site.process()
    assert query(store, "select count(*), sum(tx_bytes) from nic where node = 'n1'") == [(3, 4)]


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("after", ["cpu", "nic", "receipts"])
async def test_a_crash_in_the_middle_neither_loses_nor_doubles_a_row(store, site, after, is_late):
    def append(table, *more):
        real(table, *more)
        if table.spec.name == after:
            raise Killed

    await agents_first(site)
    await site.send(range(6, 8), version=0)
    real = Table.append
    if is_late:
        with release(0):
            await site.process()
    with release(0, 1):
        with patch.object(Table, "append", append), pytest.raises(BaseExceptionGroup):
            await site.process()
        await site.process()
    assert_whole(store, 8)


async def test_letters_of_an_older_processor_that_died_before_its_checkpoint_are_stored_too(store, site):
    await agents_first(site)
    await site.send(range(6, 8), version=1)
    await site.send([100], version=0, node="other")
    with release(0), patch.object(Pipeline, "save_checkpoints", lambda *_: {}):
        await site.process()
    with release(0, 1):
        await site.process()
    assert query(store, "select count(*), sum(tx_bytes) from nic where node = 'n1'") == [(8, 49)]


@pytest.mark.contains_errors
async def test_storing_goes_on_while_the_letters_cannot_be_read(store, site, caplog):
    await agents_first(site)
    await site.send(range(6, 8), version=1)
    with release(0, 1):
        with patch.object(LocalStream, "read_dead_letters", side_effect=StreamUnavailableError("denied")):
            await site.process()
        assert column(store, "cores", "cpu") == [1, 2, 3, 7, 8]
        assert "Could not read the dead letters again: denied" in caplog.text
        await site.process()
    assert_whole(store, 8)


@pytest.mark.contains_errors
async def test_storing_goes_on_after_an_error_in_the_middle_of_a_batch(store, site, caplog):
    replay = Pipeline.replay

    def fail_at_the_end(pipeline, letters):
        replay(pipeline, letters)
        raise ZeroDivisionError("a bug")

    await agents_first(site)
    await site.send(range(6, 8), version=1)
    with release(0, 1):
        with patch.object(Pipeline, "replay", fail_at_the_end):
            await site.process()
        assert column(store, "cores", "cpu") == [1, 2, 3, 7, 8]
        assert "Could not read the dead letters again: ZeroDivisionError: a bug" in caplog.text
        await site.process()
    assert_whole(store, 8)
