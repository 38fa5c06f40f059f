"""Examines the whole pipeline. A part that cannot be read is reported as unknown, and hides no other."""

import asyncio
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import NamedTuple

from rackpulse.config.kafka import KafkaSettings
from rackpulse.config.settings import Settings, default_store
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.processors.status import flow, measures
from rackpulse.processors.status.figures import StatusFigure, StatusReport, explain, or_unknown, unknown
from rackpulse.processors.status.flow import CheckpointStatus
from rackpulse.processors.status.spools import find_spool, spool_figures
from rackpulse.sinks.storage.identity import IDENTITY_KEY
from rackpulse.sinks.storage.opening import open_storage
from rackpulse.stream.interface import StreamUnavailableError
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.kafka.offsets import fetch_offset_ranges
from rackpulse.stream.spool.inspection import SpoolState
from rackpulse.system.addresses import Bucket, StoreAddress
from rackpulse.system.errors import RackpulseError


class _NoStore(NamedTuple):
    reason: str
    action: str
    may_be_node: bool
    """Whether this may be a compute node, which is not expected to read the store."""


_NO_READER = _NoStore("a slim install cannot read the store", "Run this where a processor runs.", True)


def examine(settings: Settings, now: datetime | None = None) -> StatusReport:
    """This blocks, and runs an event loop of its own."""
    figures: list[StatusFigure] = []
    elsewhere: set[measures.Part] = set()
    spool = topic = None
    stored = _read_checkpoints(settings.data)

    try:
        spool = find_spool(settings, None if isinstance(stored, _NoStore) else stored)
        if spool is None:
            where = f"in {settings.spool}" if settings.spool else "in use on this machine"
            figures.append(unknown(measures.WAITING, f"there is no spool {where}", "Name it with --spool."))
            elsewhere.add("spool")  # If the store needs a spool, its lag is unknown too.
    except (RackpulseError, OSError) as error:
        figures.append(unknown(measures.WAITING, explain(error)))

    if settings.kafka.brokers:
        topic, kafka_up = _read_topic(settings.kafka)
        figures.append(kafka_up)

    now = now or datetime.now(UTC)
    if spool:
        figures += or_unknown(measures.AGENT_UP, spool_figures(spool, now))
    if isinstance(stored, _NoStore):
        is_node = spool is not None and stored.may_be_node
        action = "" if is_node else stored.action
        figures += [unknown(measure, stored.reason, action) for measure in measures.OF_STORE]
        if is_node:
            elsewhere.update(measure.part for measure in measures.OF_STORE)
    else:
        from rackpulse.processors.status.store import store_figures

        lag = _kafka_lag(topic, stored, now) if settings.kafka.brokers else _spool_lag(spool, stored, now)
        figures += [*lag, flow.progress(stored, lag[0].value, now)]
        figures += store_figures(settings.data, stored, flow.waits_by_node(topic or {}, stored), now)
        figures += [flow.expired(stored, now), flow.dead_letters(stored, now)]
    figures.sort(key=lambda figure: measures.PARTS.index(figure.measure.part))
    return StatusReport(now, figures, frozenset(elsewhere))


def _read_checkpoints(data: StoreAddress) -> CheckpointStatus | _NoStore:
    is_slim = find_spec("duckdb") is None
    try:
        if is_slim and isinstance(data, Bucket):  # It has no client to look with.
            return _NO_READER
        if open_storage(data).get(IDENTITY_KEY) is None:
            action = "Name it with --data, or start a processor."
            return _NoStore(f"there is no store in {data}", action, is_slim or data == default_store())
        if is_slim:
            return _NO_READER
        from rackpulse.processors.status.store import read_checkpoint_status

        return read_checkpoint_status(data)
    except (RackpulseError, OSError) as error:
        return _NoStore(explain(error), "", is_slim)


def _read_topic(kafka: KafkaSettings) -> tuple[flow.HeldOffsets | None, StatusFigure]:
    """Return the topic's offsets, or None if Kafka does not answer, and the figure that says which."""
    try:
        topic = asyncio.run(fetch_offset_ranges(brokers_of(kafka)))
    except StreamUnavailableError as error:
        action = "Check the address, the login and the brokers. Meanwhile, agents keep their samples."
        return None, StatusFigure(measures.KAFKA_UP, 0, "bad", str(error), action)
    return topic, StatusFigure(measures.KAFKA_UP, 1, "ok", f"Kafka answers at {kafka.brokers}")


def _kafka_lag(topic: flow.HeldOffsets | None, stored: CheckpointStatus, now: datetime) -> list[StatusFigure]:
    if topic is None:
        return [unknown(measures.LAG, "Kafka does not answer")]
    if not topic:
        action = "Check the address. The first agent or processor creates the topic."
        return [unknown(measures.LAG, f"Kafka has no topic {SAMPLES_TOPIC}", action)]
    return flow.lag(topic, stored, now)


def _spool_lag(spool: SpoolState | None, stored: CheckpointStatus, now: datetime) -> list[StatusFigure]:
    if stored.is_fed_by_kafka:
        reason, action = "this store is fed by Kafka", "Name the brokers with --kafka."
    elif spool is None:
        reason, action = "the spool that feeds this store cannot be read", "Give --spool or --kafka."
    elif spool.partition in {*stored.newest, *stored.unreadable} or spool.held.start <= spool.dropped:
        return flow.lag({spool.partition: spool.held}, stored, now)
    else:  # Messages have left the spool, and this store did not take them.
        reason, action = "this spool feeds Kafka or another store", "Give --kafka, or another --spool."
    return [unknown(measures.LAG, reason, action)]
