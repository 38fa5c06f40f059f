"""No message may stop a processor: it is stored, or it becomes a dead letter."""

import json
import shutil
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import msgspec
import pytest
from msgspec.structs import replace

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import (
    DEAD_LETTERS_TOPIC,
    BadMessageError,
    DeadLetter,
    Sample,
    decode_alert,
    decode_dead_letter,
    decode_sample,
    encode,
)
from rackpulse.model.messages import check_messages
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.processors.rules.cluster.rounds import Rounds
from rackpulse.simulator.checks import past_checks
from rackpulse.simulator.cluster import DemoCluster
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.queries import view_names
from tests.support.samples import PARTITION, START, ingest, owner, records, sample

MICRO = 10**6
START_US = int(START.timestamp()) * MICRO
SAMPLE = msgspec.inspect.type_info(Sample)
SMALL = sample(0, cpu={"cores": 4}, gpu={"util_pct": 3}, nic={"tx_bytes": 2**40})
LETTER = DeadLetter(reason="cut", stream="test", partition=0, offset=7, size_bytes=2, payload=b"\x91\xff")
ALERT = {
    "id": "a1",
    "revision": 1,
    "rule": "xid",
    "severity": "critical",
    "state": "firing",
    "node": "n1",
    "device": "0",
    "job_id": None,
    "summary": "Xid 79",
    "action": "Reboot.",
    "origin": "measured",
    "started_at": "2026-03-01T12:00:00Z",
    "resolved_at": None,
    "updated_at": "2026-03-01T12:00:05Z",
    "evidence": {"code": 79, "counts": [1, 2.5]},
    "jobs": ["7"],
}
DECODERS = {
    "sample": (decode_sample, encode(SMALL)),
    "alert": (decode_alert, json.dumps(ALERT).encode()),
    "dead letter": (decode_dead_letter, encode(LETTER)),
}


@cache
def traffic():
    """Two minutes of the demo's four kinds of node, with their jobs and faults, and a check."""
    cluster = DemoCluster(4, 0, START_US - 3600 * MICRO, START_US)
    ticks = [cluster.samples(START_US + tick * 20 * MICRO, 20_000) for tick in range(6)]
    samples = [
        replace(one, spool_id="s", sequence=number) for number, tick in enumerate(ticks) for one in tick
    ]
    return [*samples, *check_messages(past_checks(cluster, 0, START_US)[-1])]


def hostile_traffic(mutator):
    messages = []
    for whole in traffic():
        one = mutator.message(whole, SAMPLE, share=mutator.choice([0, 0.01, 0.05, 0.3]))
        if mutator.random() < 0.8:  # Rates and rules need a node that goes on.
            kept = ("version", "node", "ts_us", "boot_id", "spool_id", "sequence", "origin", "check")
            one = replace(
                one, **{name: getattr(whole, name) for name in kept if name != "check" or not whole.check}
            )
        if mutator.random() < 0.1:
            one.ts_us = abs(one.ts_us - mutator.choice([1, 20 * MICRO, 86_400 * MICRO]))
        if mutator.random() < 0.05:
            one.nic = one.nic * 2
        messages += [encode(one)] * mutator.choice([1, 1, 1, 2])
    return messages


def read_published(outgoing):
    for one in outgoing:
        (decode_dead_letter if one.topic == DEAD_LETTERS_TOPIC else decode_alert)(one.payload)


@pytest.mark.parametrize("kind", DECODERS)
def test_damaged_messages(fuzz, kind):
    decode, whole = DECODERS[kind]
    form = msgspec.msgpack if kind == "sample" else json

    def damaged(mutator):
        if form is json:
            return mutator.file(whole.decode())
        return (
            mutator.bytes(whole)
            if mutator.random() < 0.7
            else form.encode(mutator.document(form.decode(whole)))
        )

    fuzz(500, damaged, decode, BadMessageError)


def test_a_processor_takes_whatever_decodes(fuzz, store):
    pipeline = owner(store)

    def process(messages):
        pipeline.assign([PARTITION])
        outgoing = pipeline.process({PARTITION: records(messages)})
        read_published(outgoing)
        # Or the mutator would only be trying the decoder again.
        assert sum(one.topic == DEAD_LETTERS_TOPIC for one in outgoing) < 0.5 * len(messages)

    fuzz(3, hostile_traffic, process)


@pytest.mark.slow
def test_the_store_and_its_views_take_whatever_decodes(fuzz, store, tmp_path, caplog):
    def process(messages):
        # In a used store, most would pass for resends.
        fresh = Store(shutil.copytree(store.folder, Path(mkdtemp(dir=tmp_path), "store")))
        caplog.clear()
        read_published(ingest(fresh, *messages))
        read_published(Rounds(fresh, AlertSettings()).run(START_US + 200 * MICRO, all_published=True))
        JobSummaries(fresh).catch_up()
        assert not [line for line in caplog.messages if line.startswith("Could not")]
        with connect_views(fresh.folder) as views:
            for name in view_names():
                views.sql(f"from {name}").to_arrow_table()

    fuzz(1, hostile_traffic, process)
