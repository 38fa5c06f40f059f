"""Whatever happens to the processors, the store ends up as if each sample had been processed once."""

import random
from collections import Counter
from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import decode_alert
from rackpulse.processors.ingest.batch_processing import process_batch
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.sinks.tables.maintenance import vacuum
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up
from rackpulse.sinks.tables.table import Table
from rackpulse.stream.interface import Partition
from tests.support.samples import PARTITION, column, ingest, owner, packed, query, records, sample

pytestmark = pytest.mark.slow

PARTITIONS = {Partition("test", 0): ["a", "b"], Partition("test", 1): ["c"]}
TICKS = 60
TICK_S = 70  # Crosses minutes and an hour.
ENVELOPE = {"tick_ms": TICK_S * 1000}


class KilledError(Exception):
    pass


def make_streams(chance):
    """Each partition's records, with resends, garbage, silences and missed reads, and the true totals."""
    streams, rows, growth = {}, Counter(), Counter()
    for partition, nodes in PARTITIONS.items():
        messages, counters = [], Counter()
        for tick in range(TICKS):
            is_end = tick in (0, TICKS - 1)
            for node in nodes:
                for port in (1, 2):
                    step = chance.randrange(2**40) if tick else 0
                    growth[node, port] += step
                    counters[node, port] += step
                ports = [
                    {"port": port, "symbol_errors": tick // 20}
                    | ({"tx_bytes": 2**60 + counters[node, port]} if is_end or chance.random() < 0.8 else {})
                    for port in (1, 2)
                    if is_end or chance.random() < 0.9
                ]
                if is_end or chance.random() < 0.9:
                    messages.append(
                        sample(tick * TICK_S, node, nic=ports, cpu={"cores": 1}, sequence=tick, **ENVELOPE)
                    )
                    rows.update((node, one["port"]) for one in ports)
            if chance.random() < 0.15:
                messages += [*messages[-chance.randint(1, 8) :], b"garbage"]
        streams[partition] = records(in_messages(messages, chance))
    return streams, {key: (rows[key], growth[key]) for key in rows}


def in_messages(sent, chance):
    """Pack some runs of a node's samples, which a resend may cut differently, and leave others alone."""
    messages = []
    while sent:
        count = chance.randint(1, 8)
        some, sent = sent[:count], sent[count:]
        by_node = sorted((one for one in some if one != b"garbage"), key=lambda one: one.node)
        messages += [*packed(*by_node), b"garbage"] if count > 2 else some
    return messages


def undisturbed_alerts(streams):
    return {
        one.payload
        for partition, stream in streams.items()
        for one in process_batch(
            NodeRules(AlertSettings()),
            {PartitionProcessor(partition, PartitionState(), 0): stream},
            {},
            RowBuffer(),
        )
        if one.topic == "rackpulse.alerts"
    }


@contextmanager
def killed_at_commit(chance):
    """Die just before, or just after, one of the next few commits."""
    commits_left, real_commit = chance.randrange(7), Table.commit

    def commit(*arguments, **options):
        nonlocal commits_left
        commits_left -= 1
        if commits_left < 0 and chance.random() < 0.5:
            raise KilledError
        committed = real_commit(*arguments, **options)
        if commits_left < 0:
            raise KilledError
        return committed

    with patch.object(Table, "commit", commit), suppress(KilledError):
        yield


@pytest.mark.parametrize(
    "seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 12))]
)
def test_increases_add_up_to_the_growth_however_messages_are_batched_repeated_or_interrupted(store, seed):
    chance = random.Random(seed)
    streams, truth = make_streams(chance)
    published = set()

    def start():
        pipeline = Pipeline(store)
        pipeline.assign(list(PARTITIONS))
        return pipeline

    def advance(pipeline, most):
        offsets = pipeline.offsets
        batches = {one: streams[one][offsets[one] :][: chance.randint(1, most)] for one in PARTITIONS}
        outgoing = pipeline.process({one: batch for one, batch in batches.items() if batch})
        published.update(one.payload for one in outgoing if one.topic == "rackpulse.alerts")

    # Two processors that both believe they own everything, as after a freeze.
    rivals = [start(), start()]
    for _ in range(30):
        index = chance.randrange(2)
        advance(rivals[index], most=20)
        match chance.choice(["nothing", "nothing", "flush", "flush", "kill", "compact", "roll up"]):
            case "flush":
                rivals[index].commit_tables()
                rivals[index].save_checkpoints()
            case "kill":
                with killed_at_commit(chance):
                    rivals[index].commit_tables()
                rivals[index] = start()
            case "compact":
                table = store.open_tables()[chance.choice(["nic", "nic_1m", "nic_1h"])]
                if files := [one for one in table.files() if one not in table.pending_files()]:
                    with killed_at_commit(chance):
                        replace_files(table, chance.sample(files, min(len(files), 3)))
            case "roll up":
                with killed_at_commit(chance):
                    for name in ("nic", "nic_1m"):
                        roll_up(store.open_tables()[name])
    last = start()
    while any(offset < len(streams[one]) for one, offset in last.offsets.items()):
        advance(last, most=200)
    for pipeline in (last, *rivals):
        pipeline.commit_tables()

    for view, count in [("nic", "count(*)"), ("nic_1m", "sum(samples)"), ("nic_1h", "sum(samples)")]:
        stored = query(store, f"select node, port, {count}, sum(tx_bytes) from {view} group by all")
        assert {(node, port): (rows, total) for node, port, rows, total in stored} == truth, view
    # Each port's errors grew twice, more than ten minutes apart. Repeats are identical to the letter.
    assert published == undisturbed_alerts(streams)
    alerts = sorted(map(decode_alert, published), key=lambda alert: alert.revision)
    latest = {alert.id: (alert.id, alert.revision, alert.state) for alert in alerts}
    assert sorted(query(store, "select id, revision, state from alerts")) == sorted(latest.values())
    assert {(one.node, one.evidence["port"]) for one in alerts if one.state == "resolved"} == truth.keys()


def counting(seconds):
    return [sample(second, nic={"tx_bytes": second * 10}) for second in seconds]


def test_a_late_former_owner_cannot_move_the_checkpoint_back(store):
    former = owner(store)
    former.process({PARTITION: records(counting(range(2)))})
    ingest(store, *counting(range(5)))
    former.commit_tables()
    former.save_checkpoints()
    assert owner(store).offsets == {PARTITION: 5}


def test_a_damaged_checkpoint_is_set_aside_and_the_stream_replayed(store, caplog):
    ingest(store, *counting(range(3)))
    [checkpoint] = store.folder.glob("checkpoints/*/*.msgpack")
    checkpoint.write_bytes(checkpoint.read_bytes()[:100])
    ingest(store, *counting(range(5)))
    assert column(store, "tx_bytes", "nic") == [None, 10, 10, 10, 10]
    assert "Set aside the checkpoint" in caplog.text


@pytest.mark.parametrize(
    ("stored_past_checkpoint", "increases"), [(False, [None, 50]), (True, [None, 10, None])]
)
def test_growth_across_expired_records_is_kept_unless_part_of_it_is_already_stored(
    store, caplog, stored_past_checkpoint, increases
):
    ingest(store, *counting([0]))
    if stored_past_checkpoint:
        killed = owner(store)
        killed.process({PARTITION: records(counting([1]), 1)})
        killed.commit_tables()
    successor = owner(store)
    successor.process({PARTITION: records(counting([5]), 5)})
    successor.commit_tables()
    assert column(store, "tx_bytes", "nic") == increases
    assert f"{6 - len(increases)} messages left partition" in caplog.text


def test_a_node_that_returns_from_another_stream_does_not_count_that_growth_again(store):
    ingest(store, *counting([0, 1]), sample(1, "stays", nic={"tx_bytes": 0}))
    other, elsewhere = Pipeline(store), Partition("other", 0)
    other.assign([elsewhere])
    other.process({elsewhere: records(counting([5, 6]))})
    other.commit_tables()
    other.save_checkpoints()
    ingest(store, *counting([10, 11]), sample(10, "stays", nic={"tx_bytes": 90}))
    assert column(store, "tx_bytes", "nic where node = 'n1'") == [None, 10, None, 10, None, 10]
    assert column(store, "tx_bytes", "nic where node = 'stays'") == [None, 90]


def test_a_spare_processor_takes_over_after_the_log_that_it_last_read_has_expired(store, monkeypatch):
    monkeypatch.setattr(vacuum, "GRACE_PERIOD_S", 0)
    ingest(store, sample(0, nic={"tx_bytes": 0}))
    spare, busy = Pipeline(store), owner(store)
    for second in range(1, 21):
        busy.process({PARTITION: records([sample(second, nic={"tx_bytes": second})], second)})
        busy.commit_tables()
    busy.save_checkpoints()
    vacuum.Vacuum(store).clean_table(store.open_tables()["nic"])
    spare.assign([PARTITION])
    assert spare.offsets == {PARTITION: 21}
