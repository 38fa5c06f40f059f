"""Rows for what comes now and then: events, log lines, inventories and Slurm's records."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict

from rackpulse.model import Event, Sample
from rackpulse.model.events import FROM_KERNEL_LOG, FROM_NVML
from rackpulse.model.readings import MICRO
from rackpulse.model.xid_lines import is_echo
from rackpulse.model.xids import SAME_XID_US, event_columns
from rackpulse.sinks.tables.schemas import EVENTS, INVENTORY, JOB_RECORDS, LOGS

_LOG_DRIFT_US = 900_000_000
"""How far from NVML's time a log may date an Xid, when it is read long afterwards by its own clock."""
_XIDS_KEPT = 256


class _Unlogged(msgspec.Struct, array_like=True):
    xid: str
    ts_us: int
    id: str


class NodeMemory(msgspec.Struct):
    """What a node has told us before, so that nothing is stored twice."""

    inventory_digest: str = ""
    inventory_revision: int = 0
    boot_id: str = ""
    log_position: int = -1
    logged_at_us: dict[str, int] = {}
    """When the kernel log last had each card's each Xid, and each wording of a fall off the bus."""
    unlogged: list[_Unlogged] = []
    """Xids that were stored on NVML's word alone."""


def happenings(sample: Sample, memory: NodeMemory) -> Iterator[tuple[str, dict[str, Any]]]:
    """The sample's new rows, each with its table's name."""
    envelope = {"node": sample.node, "origin": sample.origin}
    for event in sample.events:
        if event_id := _admit(event, sample, memory):
            yield EVENTS.name, envelope | event_columns(event) | {"id": event_id, "ts": event.ts_us}
    for line in sample.logs:
        yield LOGS.name, envelope | asdict(line) | {"ts": line.ts_us}
    for record in sample.job_records:
        times = {f"{name}_at": getattr(record, f"{name}_us") for name in ("submitted", "started", "ended")}
        cpu_time_s = None if record.cpu_time_us is None else record.cpu_time_us / MICRO
        yield (
            JOB_RECORDS.name,
            envelope | asdict(record) | times | {"ts": sample.ts_us, "cpu_time_s": cpu_time_s},
        )
    if sample.inventory:
        document = msgspec.json.encode(sample.inventory)
        if (digest := _digest(document)) != memory.inventory_digest:
            # It grows whatever the node's clock does, and still orders those that came by different streams.
            revision = max(sample.ts_us, memory.inventory_revision + 1)
            memory.inventory_digest, memory.inventory_revision = digest, revision
            yield (
                INVENTORY.name,
                envelope | {"ts": sample.ts_us, "revision": revision, "document": document.decode()},
            )


def _admit(event: Event, sample: Sample, memory: NodeMemory) -> str | None:
    """The id to store the event under, if it is to be stored. The view shows one row for each id."""
    event_id = _event_id(event, sample)
    if sample.origin == "imported":  # Files come in any order.
        return event_id
    if sample.boot_id != memory.boot_id:
        memory.boot_id, memory.log_position = sample.boot_id, -1
        memory.logged_at_us, memory.unlogged = {}, []
    xid = f"{event.pci}/{event.kind}/{event.code}"
    was_just_logged = abs(event.ts_us - memory.logged_at_us.get(xid, -math.inf)) <= SAME_XID_US
    if event.witness == FROM_NVML:
        if was_just_logged:
            return None
        memory.unlogged = [*memory.unlogged[-_XIDS_KEPT:], _Unlogged(xid, event.ts_us, event_id)]
    elif event.witness == FROM_KERNEL_LOG and event.position is not None:
        if event.position <= memory.log_position:  # An agent reads the whole log at each start.
            return None
        memory.log_position = event.position
        if is_echo(event, memory.logged_at_us):
            return None
        memory.logged_at_us.pop(xid, None)
        memory.logged_at_us[xid] = event.ts_us
        while len(memory.logged_at_us) > _XIDS_KEPT:
            del memory.logged_at_us[next(iter(memory.logged_at_us))]
        for twin in memory.unlogged:
            if twin.xid == xid and abs(event.ts_us - twin.ts_us) <= _LOG_DRIFT_US:
                memory.unlogged.remove(twin)
                return twin.id  # The log has more to say, and takes the place of NVML's row.
    return event_id


def _event_id(event: Event, sample: Sample) -> str:
    """The same for a log record that reaches the store again through another stream."""
    if sample.origin == "imported" or event.position is None:
        place = [event.ts_us, event.device, event.position]
    else:
        place = [sample.boot_id, event.position]
    return _digest(msgspec.json.encode([sample.node, *place, event.message]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
