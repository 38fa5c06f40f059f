"""One look at the whole pipeline. What cannot be read is unknown, and the rest is still told."""

import asyncio
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec
from pathlib import Path

from rackpulse.config.settings import Settings, default_store
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.processors.status import flow
from rackpulse.processors.status.checkpoint_status import Marks, read_marks
from rackpulse.processors.status.figures import (
    AGENT_UP,
    DEAD_LETTERS,
    FAILING,
    KAFKA_UP,
    LAG,
    LOST,
    PARTS,
    PROGRESS,
    SILENT,
    STANDBY,
    STORE_BYTES,
    WAITING,
    Figure,
    Measure,
    Part,
    Report,
    unknown,
)
from rackpulse.processors.status.spools import find_spool, spool_figures
from rackpulse.processors.status.store_notes import store_notes
from rackpulse.processors.status.tasks import task_figures
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.stream.access import brokers_of
from rackpulse.stream.interface import Partition, StreamUnavailableError
from rackpulse.stream.lag import SpoolState, look_at_topic
from rackpulse.system.errors import RackpulseError, describe

_OF_THE_STORE = (LAG, PROGRESS, SILENT, LOST, DEAD_LETTERS, FAILING, STORE_BYTES)
_FAILURES = (RackpulseError, OSError)


def examine(settings: Settings, now: datetime | None = None) -> Report:
    """It blocks, and runs an event loop of its own."""
    figures: list[Figure] = []
    elsewhere: set[Part] = set()
    marks = spool = topic = None
    is_slim = find_spec("duckdb") is None
    may_be_node = False

    try:
        if not (settings.data / "store.json").exists():
            why, action = (
                f"there is no store in {settings.data}",
                "Name it with --data, or start a processor.",
            )
            may_be_node = is_slim or settings.data == default_store()
        elif is_slim:
            why, action, may_be_node = (
                "a slim install cannot read the store",
                "Ask where it is written.",
                True,
            )
        else:
            marks = _marks(settings.data)
    except _FAILURES as error:
        why, action, may_be_node = _told(error), "", is_slim

    try:
        spool = find_spool(settings, marks)
        if spool is None:
            where = f"in {settings.spool}" if settings.spool else "in use on this machine"
            figures.append(unknown(WAITING, f"there is no spool {where}", "Name it with --spool."))
            elsewhere.add("spool")  # If the store needs one, its lag is unknown too.
    except _FAILURES as error:
        figures.append(unknown(WAITING, _told(error)))

    if settings.kafka.brokers:
        try:
            topic = asyncio.run(look_at_topic(brokers_of(settings.kafka)))
            figures.append(Figure(KAFKA_UP, 1, "ok", f"Kafka answers at {settings.kafka.brokers}"))
        except StreamUnavailableError as error:
            advice = "Check the address, the login and the brokers. Meanwhile, agents keep their samples."
            figures.append(Figure(KAFKA_UP, 0, "bad", str(error), advice))

    now = now or datetime.now(UTC)
    if spool:
        figures += _or_unknown(AGENT_UP, spool_figures(spool, now))
    if marks is None:
        is_node = spool is not None and may_be_node
        figures += [unknown(measure, why, "" if is_node else action) for measure in _OF_THE_STORE]
        if is_node:
            elsewhere.update(measure.part for measure in _OF_THE_STORE)
    else:

        lag = list(_kafka_lag(topic, marks, now) if settings.kafka.brokers else _spool_lag(spool, marks, now))
        figures += [*lag, flow.progress(marks, lag[0].value, now)]
        figures += _contents(settings.data, marks, flow.waits_by_node(topic or {}, marks), now)
        figures += [flow.expired(marks, now), flow.dead_letters(marks, now)]
        figures += _or_unknown(FAILING, task_figures(FolderStorage(settings.data), now))
    return Report(now, sorted(figures, key=lambda one: PARTS.index(one.measure.part)), frozenset(elsewhere))


def _marks(data: Path) -> Marks:
    from rackpulse.sinks.storage.store import Store

    store = Store(data)
    store.identity()  # A newer store is refused.
    return read_marks(store.checkpoints_folder)


def _contents(data: Path, marks: Marks, waits: dict[str, timedelta], now: datetime) -> Iterator[Figure]:
    from rackpulse.processors.status import contents
    from rackpulse.sinks.storage.store import Store

    store = Store(data)
    yield from _or_unknown(SILENT, contents.node_figures(store, marks, waits, now))
    yield from _or_unknown(LOST, contents.gap_figures(store, now))
    yield from _or_unknown(STORE_BYTES, contents.size_figures(store, now))
    yield from _or_unknown(STANDBY, store_notes(store.storage))


def _kafka_lag(topic: dict[Partition, range | None] | None, marks: Marks, now: datetime) -> Iterable[Figure]:
    if topic is None:
        return [unknown(LAG, "Kafka does not answer")]
    if not topic:
        action = "Check the address. The first agent or processor creates the topic."
        return [unknown(LAG, f"Kafka has no topic {SAMPLES_TOPIC}", action)]
    return flow.lag(topic, marks, now)


def _spool_lag(spool: SpoolState | None, marks: Marks, now: datetime) -> Iterable[Figure]:
    if marks.are_from_kafka:
        return [unknown(LAG, "this store is fed by Kafka", "Name the brokers with --kafka.")]
    if spool is None:
        return [unknown(LAG, "the spool that feeds this store cannot be read", "Give --spool or --kafka.")]
    is_known = spool.partition in marks.newest or spool.partition in marks.unreadable
    if not is_known and spool.held.start > spool.dropped:  # Something else has taken its messages.
        return [unknown(LAG, "this spool feeds Kafka or another store", "Give --kafka, or another --spool.")]
    return flow.lag({spool.partition: spool.held}, marks, now)


def _or_unknown(measure: Measure, figures: Iterator[Figure]) -> list[Figure]:
    try:
        return list(figures)
    except _FAILURES as error:
        return [unknown(measure, _told(error))]


def _told(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {describe(error)}"
    return describe(error)
