"""This machine's spool: which one is meant, and how it is doing."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from rackpulse.config.settings import Settings
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.model.moments import microseconds
from rackpulse.model.readings import MICRO
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.status.checkpoint_status import Marks
from rackpulse.processors.status.disks import free_space, set_aside
from rackpulse.processors.status.figures import (
    AGENT_UP,
    DROPPED,
    PATIENCE_S,
    SPOOL_ASIDE,
    SPOOL_ASIDE_FILE,
    SPOOL_FREE,
    WAITING,
    Figure,
)
from rackpulse.stream.lag import SpoolState, look_at_spool
from rackpulse.stream.spool import has_spool
from rackpulse.stream.spool_folders import find_spool_of_agent
from rackpulse.system.spool_safety import refuse_unsafe_spool

_LEAST_FREE_BYTES = 100_000_000


def find_spool(settings: Settings, marks: Marks | None) -> SpoolState | None:
    """`agent`, `up` and `demo` each have a default. What an earlier use has left in one is passed over."""
    if settings.spool:
        return _look_at(find_spool_of_agent(settings))
    found = list(filter(None, (_look_at(settings.data / name) for name in ("spool", "demo-spool"))))
    has_kafka = settings.kafka.brokers or (marks and marks.are_from_kafka)
    of_agent = _look_at(find_spool_of_agent(settings))
    # Without Kafka, that one may feed another store.
    if of_agent and (marks is None or has_kafka or of_agent.partition in marks.newest):
        found.append(of_agent)
    if marks and has_kafka:
        found = [spool for spool in found if spool.has_agent]
    feeding = marks.latest if marks else None
    return max(found, key=lambda spool: (spool.has_agent, spool.partition == feeding), default=None)


def _look_at(folder: Path | None) -> SpoolState | None:
    if folder is None:
        return None
    with suppress(OSError):  # What follows says why it cannot be seen.
        if not has_spool(folder, SAMPLES_TOPIC):
            return None
    refuse_unsafe_spool(folder)
    return look_at_spool(folder)


def spool_figures(spool: SpoolState, now: datetime) -> Iterator[Figure]:
    if spool.has_agent:
        yield Figure(AGENT_UP, 1, "ok", f"an agent runs on {spool.folder}")
    else:
        action = "Start `rackpulse agent` or `rackpulse up`. Its log says why it ended."
        yield Figure(AGENT_UP, 0, "bad", f"no agent runs on {spool.folder}", action)
    waiting = len(spool.held)
    told = f"{counted(waiting, 'message')} waiting"
    waited_s = 0 if spool.oldest_ts_us is None else (microseconds(now) - spool.oldest_ts_us) / MICRO
    if waited_s > PATIENCE_S:
        action = "See in the agent's log whether it reaches Kafka. Without Kafka, start `rackpulse process`."
        yield Figure(WAITING, waiting, "bad", f"{told}, the oldest for {duration_s(waited_s)}", action)
    else:
        yield Figure(WAITING, waiting, "ok", told)
    if spool.dropped:  # While it still drops, its oldest message is overdue too.
        told = f"{counted(spool.dropped, 'message')} dropped since the spool was made"
        yield Figure(DROPPED, spool.dropped, "note", told, "Raise `spool_limit_mb` to outlast such outages.")
    else:
        yield Figure(DROPPED, 0, "ok", "none dropped")
    yield free_space(
        SPOOL_FREE, spool.folder, _LEAST_FREE_BYTES, "Make room, or move the spool with --spool."
    )
    yield from set_aside(SPOOL_ASIDE, SPOOL_ASIDE_FILE, spool.folder.glob("*.damaged"), now)
