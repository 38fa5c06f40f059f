"""How samples are cut into messages changes no row and no alert."""

import random
import shutil
from itertools import pairwise

import msgspec
import pytest
from msgspec.structs import replace

from rackpulse.model.catalogue import FAMILIES, GPU
from rackpulse.model.packed import PackedSamples
from rackpulse.processors.ingest import admission
from rackpulse.simulator.cluster import DemoCluster
from rackpulse.sinks.storage.store import Store
from tests.support.samples import START, column, ingest, packed, query, sample

START_US = int(START.timestamp()) * 10**6


def counting(seconds, **envelope):
    return [sample(second, nic={"tx_bytes": second**2}, **envelope) for second in seconds]


@pytest.mark.slow
def test_the_demos_faults_give_the_same_rows_and_alerts_packed_and_one_by_one(store, tmp_path):
    other = Store(shutil.copytree(store.folder, tmp_path / "other"))
    cluster, chance = DemoCluster(16, 0, START_US - 3600 * 10**6, START_US), random.Random(0)
    ticks = [cluster.samples(START_US + (tick - 60) * 5 * 10**6, 5000) for tick in range(80)]
    by_node = [
        [replace(one, spool_id="s", sequence=number) for number, one in enumerate(of_node)]
        for of_node in zip(
            *([one for one in tick if one.node in {two.node for two in ticks[-1]}] for tick in ticks),
            strict=False,
        )
    ]
    messages = []
    for sent in by_node:
        cuts = sorted({0, len(sent), *chance.sample(range(len(sent)), 12)})
        messages += [message for start, end in pairwise(cuts) for message in packed(*sent[start:end])]
    alerts = ingest(store, *(one for sent in by_node for one in sent))
    assert len(messages) < sum(map(len, by_node)) / 2 and len(alerts) >= 3
    assert ingest(other, *messages) == alerts
    for view in (*(family.name for family in FAMILIES), "events", "logs", "job_records", "alerts", "gaps"):
        assert query(other, f"from {view} order by all") == query(store, f"from {view} order by all"), view


def test_a_resend_that_is_cut_differently_adds_only_its_new_samples(store):
    ingest(store, *packed(*counting(range(3))))
    ingest(store, *packed(*counting(range(2))), *packed(*counting(range(1, 6))))
    assert column(store, "tx_bytes", "nic") == [None, 1, 3, 5, 7, 9]
    assert query(store, "from gaps") == []


def test_a_lost_message_is_a_gap_of_its_samples(store):
    ingest(store, *packed(*counting(range(5))), *packed(*counting(range(10, 15))))
    assert query(store, "select epoch(since) % 60, epoch(ts) % 60, samples from gaps") == [(4, 10, 5)]


def test_a_second_agent_is_told_apart_even_if_only_its_later_samples_overlap(store):
    ingest(store, *packed(*counting(range(3, 5))), *packed(*counting(range(5), spool_id="second")))
    assert query(store, "select node, sum(tx_bytes) from nic group by all order by all") == [
        ("n1", 7),
        ("n1~second", 16),
    ]


def test_devices_past_the_limit_are_left_out_of_each_tick(store):
    most = admission.MAX_DEVICES[GPU]
    gpus = [
        [{"uuid": f"GPU-{n:03}", "pcie_replays": n * second} for n in range(most + 2)] for second in range(3)
    ]
    ingest(store, *packed(*(sample(second, gpu=some) for second, some in enumerate(gpus))))
    assert query(store, "select count(*), sum(pcie_replays) from gpu") == [(3 * most, 2 * sum(range(most)))]


@pytest.mark.parametrize("damage", ["labels", "numbers"])
def test_a_bad_block_refuses_the_message_even_after_a_good_one_like_it(store, damage):
    [good], [bad] = packed(*counting(range(2))), packed(*counting(range(2, 4)))
    message = msgspec.msgpack.decode(bad, type=PackedSamples)
    setattr(message.blocks[0], damage, getattr(message.blocks[0], damage) * 2)
    [letter] = ingest(store, good, msgspec.msgpack.encode(message))
    assert (letter.topic, column(store, "tx_bytes", "nic")) == ("rackpulse.dead-letters", [None, 1])
