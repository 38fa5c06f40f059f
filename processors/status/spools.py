"""Finds this machine's spool, and gives the figures about it."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from rackpulse.config.settings import Settings
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.model.timestamps import microseconds
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import counted, duration_s
from rackpulse.processors.status import measures
from rackpulse.processors.status.disks import free_space, set_aside
from rackpulse.processors.status.figures import OVERDUE_AFTER_S, StatusFigure
from rackpulse.processors.status.flow import CheckpointStatus
from rackpulse.stream.spool.folders import find_spool_of_agent
from rackpulse.stream.spool.inspection import SpoolState, inspect_spool
from rackpulse.stream.spool.queue import has_spool
from rackpulse.system.addresses import local_folder
from rackpulse.system.spool_safety import refuse_unsafe_spool

_MIN_FREE_BYTES = 100_000_000


def find_spool(settings: Settings, stored: CheckpointStatus | None) -> SpoolState | None:
    """`agent`, `up` and `demo` each have a default spool. Prefer the one in use to one that is left over."""
    if settings.spool:
        return _inspect(find_spool_of_agent(settings))
    folder = local_folder(settings.data)
    found = [spool for name in ("spool", "demo-spool") if (spool := _inspect(folder / name))]
    has_kafka = settings.kafka.brokers or (stored and stored.is_fed_by_kafka)
    of_agent = _inspect(find_spool_of_agent(settings))
    # Without Kafka, the agent's spool may feed another store.
    if of_agent and (stored is None or has_kafka or of_agent.partition in stored.newest):
        found.append(of_agent)
    if stored and has_kafka:
        found = [spool for spool in found if spool.has_agent]
    feeding = stored.latest if stored else None
    return max(found, key=lambda spool: (spool.has_agent, spool.partition == feeding), default=None)


def _inspect(folder: Path | None) -> SpoolState | None:
    if folder is None:
        return None
    with suppress(OSError):  # The next call raises a clearer error.
        if not has_spool(folder, SAMPLES_TOPIC):
            return None
    refuse_unsafe_spool(folder)
    return inspect_spool(folder)


def spool_figures(spool: SpoolState, now: datetime) -> Iterator[StatusFigure]:
    if spool.has_agent:
        yield StatusFigure(measures.AGENT_UP, 1, "ok", f"an agent runs on {spool.folder}")
    else:
        action = "Start `rackpulse agent` or `rackpulse up`. Its log says why it ended."
        yield StatusFigure(measures.AGENT_UP, 0, "bad", f"no agent runs on {spool.folder}", action)
    waiting = len(spool.held)
    text = f"{counted(waiting, 'message')} waiting"
    waited_s = 0 if spool.oldest_ts_us is None else (microseconds(now) - spool.oldest_ts_us) / MICRO
    if waited_s > OVERDUE_AFTER_S:
        action = "See in the agent's log whether it reaches Kafka. Without Kafka, start `rackpulse process`."
        text += f", the oldest for {duration_s(waited_s)}"
        yield StatusFigure(measures.WAITING, waiting, "bad", text, action)
    else:
        yield StatusFigure(measures.WAITING, waiting, "ok", text)
    if spool.dropped:  # Only a note, since a spool that is still dropping is reported as overdue above.
        text = f"{counted(spool.dropped, 'message')} dropped since the spool was made"
        action = "Raise `spool_limit_mb` to outlast such outages."
        yield StatusFigure(measures.DROPPED, spool.dropped, "note", text, action)
    else:
        yield StatusFigure(measures.DROPPED, 0, "ok", "none dropped")
    action = "Make room, or move the spool with --spool."
    yield free_space(measures.SPOOL_FREE, spool.folder, _MIN_FREE_BYTES, action)
    aside = {}
    for path in spool.folder.glob("*.damaged"):
        with suppress(FileNotFoundError):  # Renaming a file keeps its mtime, so take the ctime.
            aside[str(path)] = datetime.fromtimestamp(path.stat().st_ctime, UTC)
    yield from set_aside(measures.SPOOL_ASIDE, measures.SPOOL_ASIDE_FILE, aside, now)
