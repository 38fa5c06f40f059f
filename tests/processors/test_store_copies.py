"""A restore drill leaves the original whole, and a restore or a move resumes."""

import asyncio
import json
import shutil
import subprocess
import threading

import duckdb
import pytest
from msgspec.structs import replace

from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, decode_alert, encode
from rackpulse.processors import store_copies
from rackpulse.processors.opening import open_processor
from rackpulse.sinks.storage.folder_copies import inode_of, stands_by
from rackpulse.sinks.storage.location import LOCATION_KEY, read_location, save_location
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.interface import Outgoing
from rackpulse.stream.kafka import groups
from rackpulse.stream.kafka.broker import create_missing_topics
from rackpulse.stream.kafka.stream import open_kafka_stream
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import run, wait_until
from tests.support.receivers import Hook, alert
from tests.support.samples import column, query, sample

pytestmark = pytest.mark.slow

NODES, PARTITIONS = 24, 4


def copy_of(folder, target, flags="-a"):
    subprocess.run(["cp", flags, folder, target], check=True)
    return target


def forget_location(folder):
    """As version 1 leaves a store."""
    for name in (LOCATION_KEY, f"{store_copies.PROCESSORS_LOCK}.lock"):
        (folder / name).unlink()


def pass_for_a_snapshot(folder):
    """On another machine, it has the path and the inodes that it records."""
    recorded = json.loads((folder / LOCATION_KEY).read_text())
    (folder / LOCATION_KEY).write_text(
        json.dumps(recorded | {"path": str(folder), "inode": inode_of(folder)})
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def ticks(*seconds, node="n1"):
    """Each but the first raises or updates an alert."""
    return [sample(second, node, cpu={"cores": second}, nic={"symbol_errors": second}) for second in seconds]


def feed(spool, *seconds):
    with Spool(spool, "writer") as writer:
        writer.append_samples(ticks(*seconds))


def held(spool, topic="rackpulse.samples"):
    with Spool(spool, "follower", topic) as follower:
        return [record.payload for _, record in follower.read(0, 10**7)]


def drain(folder, spool=None, **settings):
    async def work():
        stopped = asyncio.Event()
        stopped.set()
        async with open_processor(Settings.from_keys(data=folder, **settings), spool) as processor:
            await processor.run(stopped)

    asyncio.run(work())


@pytest.mark.parametrize("has_record", [True, False])
def test_a_drill_leaves_the_spool_to_an_original_that_is_stopped(store, tmp_path, has_record):
    spool = tmp_path / "spool"
    feed(spool, 0)
    drain(store.folder, spool)
    if not has_record:
        forget_location(store.folder)
    copy, alerts = copy_of(store.folder, tmp_path / "copy"), held(spool, ALERTS_TOPIC)
    assert stands_by(copy) and not stands_by(store.folder)
    for second in (1, 2):
        feed(spool, second)
        drain(copy, spool)
    assert (len(held(spool)), held(spool, ALERTS_TOPIC), stands_by(copy)) == (2, alerts, True)
    drain(store.folder, spool)
    assert column(store, "cores", "cpu") == column(copy, "cores", "cpu") == [0, 1, 2]
    assert held(spool) == []

    shutil.rmtree(store.folder)
    feed(spool, 3)
    drain(copy, spool)
    assert (held(spool), stands_by(copy)) == ([], False)
    with duckdb.connect(Store(copy).views_file, read_only=True) as views:
        assert views.sql("select list(cores order by ts) from cpu").fetchall() == [([0, 1, 2, 3],)]


@pytest.mark.parametrize(
    "kind",
    ["backup", "snapshot", "tried", "no record"],
)
def test_a_drill_leaves_the_spool_to_an_original_that_has_moved_since_the_backup(store, tmp_path, kind):
    spool = tmp_path / "spool"
    feed(spool, 0)
    drain(store.folder, spool)
    copy = copy_of(store.folder, tmp_path / "copy")
    if kind == "snapshot":
        save_location(Store(copy).storage, replace(read_location(Store(copy).storage), inode=inode_of(copy)))
    elif kind == "tried":
        drain(copy, spool)
    elif kind == "no record":
        forget_location(copy)
    drain(moved := store.folder.rename(tmp_path / "moved"), spool)
    alerts = held(spool, ALERTS_TOPIC)
    feed(spool, 1)
    drain(copy, spool)
    assert (len(held(spool)), held(spool, ALERTS_TOPIC), stands_by(copy)) == (1, alerts, True)
    drain(moved, spool)
    assert (column(moved, "cores", "cpu"), held(spool), stands_by(moved)) == ([0, 1], [], False)


def test_a_backup_that_was_tried_out_resumes_at_the_originals_path(store, tmp_path):
    spool = tmp_path / "spool"
    feed(spool, 0)
    drain(store.folder, spool)
    drain(backup := copy_of(store.folder, tmp_path / "backup"), spool)
    shutil.rmtree(store.folder)
    copy_of(backup, store.folder)
    feed(spool, 1)
    drain(store.folder, spool)
    assert (column(store, "cores", "cpu"), held(spool), stands_by(store.folder)) == ([0, 1], [], False)
    assert "port_errors" in [decode_alert(one).rule for one in held(spool, ALERTS_TOPIC)]


def test_a_snapshot_beside_the_original_is_a_copy_and_a_moved_folder_is_not(store, tmp_path):
    drain(store.folder, tmp_path / "spool")
    group, snapshot = read_location(store.storage).group, copy_of(store.folder, tmp_path / "snapshot")
    recorded = json.loads((snapshot / LOCATION_KEY).read_text())
    (snapshot / LOCATION_KEY).write_text(json.dumps(recorded | {"inode": inode_of(snapshot)}))
    assert stands_by(snapshot)
    drain(moved := store.folder.rename(tmp_path / "moved"), tmp_path / "spool")
    assert (read_location(Store(moved).storage).group, stands_by(moved)) == (group, False)


def test_nothing_is_written_through_hard_links(store, tmp_path):
    feed(store.folder / "spool", 0)
    drain(store.folder, store.folder / "spool")
    feed(store.folder / "spool", 1)
    table = store.open_tables()["cpu"]
    table.snapshot.create_checkpoint()
    copy, before = copy_of(store.folder, tmp_path / "copy", "-al"), contents(store.folder)
    drain(copy, copy / "spool")
    feed(copy / "spool", 2)
    Store(copy).open_tables()["cpu"].snapshot.create_checkpoint()
    assert column(copy, "cores", "cpu") == [0, 1]
    assert contents(store.folder) == before


def test_notify_on_a_copy_delivers_only_once_that_has_taken_the_originals_place(
    store, tmp_path, programs, monkeypatch
):
    spool = tmp_path / "spool"
    drain(store.folder, spool)
    copy = copy_of(store.folder, tmp_path / "copy")
    with Spool(spool, "writer", ALERTS_TOPIC) as alerts:
        alerts.append(b"a", encode(alert()))
    with Hook() as hook:
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.setenv("RACKPULSE_RECEIVERS", json.dumps({"pager": {"kind": "webhook", "url": hook.url}}))
        done = run("notify", "--data", copy, "--spool", spool, "--duration", 1)
        assert (done.returncode, hook.accepted) == (0, []) and "is a copy of the store" in done.stderr
        waiting = programs.rackpulse("notify", "--data", copy, "--spool", spool)
        waiting.wait_for("is a copy of the store")
        shutil.rmtree(store.folder)
        drain(copy, spool)
        wait_until(lambda: hook.accepted)
        waiting.interrupt()


def send(broker, second):
    for partition in range(PARTITIONS):
        nodes = (f"n{number}" for number in range(partition, NODES, PARTITIONS))
        asyncio.run(broker.send([encode(*ticks(second, node=node)) for node in nodes], partition))


def stored(folder):
    return query(folder, "select count(*), count(distinct (node, ts)) from cpu")[0]


def node_alerts(broker):
    alerts = map(decode_alert, broker.kcat(ALERTS_TOPIC))
    return [(one.id, one.revision) for one in alerts if one.rule == "port_errors"]


@pytest.fixture
def start(broker, programs):
    asyncio.run(create_missing_topics(broker.access, PARTITIONS))

    def start(folder):
        processor = programs.rackpulse("process", "--data", folder, "--kafka", broker.address)
        processor.wait_for("Storing into")
        return processor

    return start


@pytest.mark.parametrize("kind", ["-a", "-al", "snapshot", "no record"])
def test_a_drill_on_kafka_takes_no_partition_and_repeats_no_alert(broker, store, tmp_path, start, kind):
    send(broker, 0)
    drain(store.folder, kafka=broker.address)
    copy = copy_of(store.folder, tmp_path / "copy", "-al" if kind == "-al" else "-a")
    if kind == "snapshot":
        pass_for_a_snapshot(copy)
    elif kind == "no record":  # And on another machine, where the views' paths lead nowhere.
        forget_location(copy)
        Store(copy).views_file.unlink()
    original, drill = start(store.folder), start(copy)
    send(broker, 1)
    wait_until(lambda: stored(store.folder) == stored(copy) == (2 * NODES,) * 2)
    drill.interrupt()
    original.interrupt()
    assert original.output.count("partitions:") == 1 and "Standing by" in drill.output
    assert len(node_alerts(broker)) == NODES
    assert read_location(store.storage).group == f"rackpulse-{store.identity().id}"


def test_a_restore_resumes_and_alerts_though_the_original_was_killed_a_moment_ago(
    broker, store, tmp_path, start
):
    send(broker, 0)
    drain(store.folder, kafka=broker.address)
    backup, original = copy_of(store.folder, tmp_path / "backup"), start(store.folder)
    original.kill()
    shutil.rmtree(store.folder)
    backup.rename(store.folder)
    send(broker, 1)
    drain(store.folder, kafka=broker.address)
    assert (stored(store.folder), len(node_alerts(broker))) == ((2 * NODES,) * 2, NODES)
    group = read_location(store.storage).group
    drain(store.folder, kafka=broker.address)
    assert read_location(store.storage).group == group and not stands_by(store.folder)


def test_a_folders_processors_share_its_group_by_any_path_and_after_a_kill(broker, store, tmp_path, start):
    start(store.folder).kill()
    first = start(store.folder)
    recorded = json.loads((store.folder / LOCATION_KEY).read_text())
    (store.folder / LOCATION_KEY).write_text(json.dumps(recorded | {"path": "/in/another/container"}))
    second = start(store.folder)
    first.wait_for("partitions:", times=2)
    owned = [one.output.rpartition("partitions: ")[2].splitlines()[0].split(", ") for one in (first, second)]
    assert sorted(owned[0] + owned[1]) == ["0", "1", "2", "3"]
    assert read_location(store.storage).group == f"rackpulse-{store.identity().id}"


async def joined(stream):
    while not await stream.poll(0.1):
        pass


async def test_members_without_a_lock_are_the_folders_own_if_they_store_into_it(broker, store):
    """So it is when version 1's processors are replaced one at a time."""
    group, folder = f"rackpulse-{store.identity().id}", store.folder / "checkpoints/kafka.0"
    folder.mkdir()
    async with open_kafka_stream(broker.access, group, 1) as member:
        await joined(member)
        threading.Timer(2, (folder / "1.msgpack").touch).start()
        async with store_copies.join_store(store, store.identity().id, broker.access) as location:
            assert (location.group, location.is_standby) == (group, False)


async def test_a_copy_publishes_only_while_the_original_has_no_processor(
    broker, store, tmp_path, monkeypatch
):
    monkeypatch.setattr(store_copies, "CHECK_EVERY_S", 0.1)
    monkeypatch.setattr(store_copies, "TAKE_OVER_AFTER_S", 0.5)
    monkeypatch.setattr(groups, "DEAD_AFTER_S", 0)
    store_id, access = store.identity().id, broker.access
    async with store_copies.join_store(store, store_id, access) as original:
        copy = Store(copy_of(store.folder, tmp_path / "copy"))

    async def publish_once(text, *, is_standby):
        await asyncio.to_thread(wait_until, lambda: stands_by(copy.folder) == is_standby)
        await stream.publish([Outgoing(ALERTS_TOPIC, b"key", text)])

    async with (
        store_copies.join_store(copy, store_id, access) as location,
        open_kafka_stream(access, location.group, 1) as plain,
        store_copies.standing_by(plain, copy, store_id, location, access) as stream,
    ):
        await publish_once(b"before", is_standby=False)
        async with open_kafka_stream(access, original.group, 1) as member:
            await joined(member)
            await publish_once(b"meanwhile", is_standby=True)
        await publish_once(b"after", is_standby=False)
    assert broker.kcat(ALERTS_TOPIC) == [b"before", b"after"]
