"""Makes rows of all that a message holds besides readings: events, log lines, inventories, job records."""

import hashlib
import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import asdict

from rackpulse.model import Event
from rackpulse.model.events import FROM_KERNEL_LOG, FROM_NVML
from rackpulse.model.gpus.xid_lines import is_duplicate_report
from rackpulse.model.gpus.xids import SAME_XID_US, event_columns
from rackpulse.model.packed import PackedSamples
from rackpulse.model.units import MICRO
from rackpulse.sinks.tables.schemas.catalogue import (
    EVENTS,
    INVENTORY,
    JOB_RECORDS,
    LOGS,
    NODE_STATES,
    PENDING_JOBS,
)

_LOG_DRIFT_US = 900_000_000
"""How far the kernel log's time for an Xid may be from NVML's, when the log is read long afterwards."""
_XIDS_KEPT = 256


class _UnloggedXid(msgspec.Struct, array_like=True):
    xid: str
    ts_us: int
    id: str


class EventMemory(msgspec.Struct):
    """What a node has reported before, so that no event or inventory is stored twice."""

    inventory_digest: str = ""
    inventory_revision: int = 0
    boot_id: str = ""
    log_position: int = -1
    logged_at_us: dict[str, int] = {}
    """When the kernel log last reported each kind of fault, by GPU, kind and code."""
    unlogged: list[_UnloggedXid] = []
    """The Xids that NVML has reported and the kernel log has not."""


def event_rows(message: PackedSamples, memory: EventMemory) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the message's new rows, each with the name of its table."""
    sender = {"node": message.node, "origin": message.origin}
    for event in message.events:
        if event_id := _id_if_new(event, message, memory):
            yield EVENTS.name, sender | event_columns(event) | {"id": event_id, "ts": event.ts_us}
    for line in chain.from_iterable(message.logs):
        yield LOGS.name, sender | asdict(line) | {"ts": line.ts_us}
    dated = sender | {"ts": message.last_ts_us}
    for record in message.job_records:
        times = {f"{name}_at": getattr(record, f"{name}_us") for name in ("submitted", "started", "ended")}
        cpu_time_s = None if record.cpu_time_us is None else record.cpu_time_us / MICRO
        yield JOB_RECORDS.name, dated | asdict(record) | times | {"cpu_time_s": cpu_time_s}
    for state in message.node_states:
        yield NODE_STATES.name, dated | asdict(state) | {"reason_at": state.reason_us}
    for job in message.pending_jobs:
        times = {"listed_at": job.listed_us, "submitted_at": job.submitted_us}
        yield PENDING_JOBS.name, dated | asdict(job) | times
    if message.inventory:
        document = msgspec.json.encode(message.inventory)
        if (digest := _digest(document)) != memory.inventory_digest:
            # The revision always grows, and being a time it also orders inventories from different streams.
            revision = max(message.last_ts_us, memory.inventory_revision + 1)
            memory.inventory_digest, memory.inventory_revision = digest, revision
            yield INVENTORY.name, dated | {"revision": revision, "document": document.decode()}


def _id_if_new(event: Event, message: PackedSamples, memory: EventMemory) -> str | None:
    """The id to store the event under, or None for a repeat. The view shows one row for each id."""
    event_id = _event_id(event, message)
    if message.origin == "imported":  # Files are imported in any order, so the memory does not apply.
        return event_id
    if message.boot_id != memory.boot_id:
        memory.boot_id, memory.log_position = message.boot_id, -1
        memory.logged_at_us, memory.unlogged = {}, []
    xid = f"{event.pci}/{event.kind}/{event.code}"
    was_just_logged = abs(event.ts_us - memory.logged_at_us.get(xid, -math.inf)) <= SAME_XID_US
    if event.witness == FROM_NVML:
        if was_just_logged:
            return None
        memory.unlogged = [*memory.unlogged[-_XIDS_KEPT:], _UnloggedXid(xid, event.ts_us, event_id)]
    elif event.witness == FROM_KERNEL_LOG and event.position is not None:
        if event.position <= memory.log_position:  # An agent reads the whole log at each start.
            return None
        memory.log_position = event.position
        if is_duplicate_report(event, memory.logged_at_us):
            return None
        memory.logged_at_us.pop(xid, None)
        memory.logged_at_us[xid] = event.ts_us
        while len(memory.logged_at_us) > _XIDS_KEPT:
            del memory.logged_at_us[next(iter(memory.logged_at_us))]
        for reported in memory.unlogged:
            if reported.xid == xid and abs(event.ts_us - reported.ts_us) <= _LOG_DRIFT_US:
                memory.unlogged.remove(reported)
                return reported.id  # The log's row has more detail, so it replaces NVML's.
    return event_id


def _event_id(event: Event, message: PackedSamples) -> str:
    """A log record gets the same id if it reaches the store again through another stream."""
    if message.origin == "imported" or event.position is None:
        place = [event.ts_us, event.device, event.position]
    else:
        place = [message.boot_id, event.position]
    return _digest(msgspec.json.encode([message.node, *place, event.message]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
