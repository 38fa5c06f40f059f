"""Rows for what comes now and then: events, log lines and inventories."""

import hashlib
import math
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import asdict

from rackpulse.model import Event, Sample
from rackpulse.model.events import FROM_KERNEL_LOG, FROM_NVML
from rackpulse.model.xids import OFF_THE_BUS, explain
from rackpulse.sinks.schemas import EVENTS, INVENTORY, LOGS

_SAME_XID_US = 30_000_000
"""How far apart the two witnesses may date one Xid."""
_XIDS_KEPT = 256


class NodeMemory(msgspec.Struct):
    """What a node has told us before, so that nothing is stored twice."""

    inventory_digest: str = ""
    boot_id: str = ""
    log_position: int = -1
    logged_at_us: dict[str, int] = {}
    """When the kernel log last had each card's each Xid."""
    unlogged: list[tuple[str, int]] = []
    """Xids that were stored on NVML's word alone, with their times."""


def happenings(sample: Sample, memory: NodeMemory) -> Iterator[tuple[str, dict[str, Any]]]:
    """The sample's new rows, each with its table's name."""
    envelope = {"node": sample.node, "origin": sample.origin}
    for event in sample.events:
        if _is_new(event, sample, memory):
            explanation = explain(event)
            row = asdict(event) | (explanation._asdict() if explanation else {})
            yield EVENTS.name, envelope | row | {"id": _event_id(event, sample), "ts": event.ts_us}
    for line in sample.logs:
        yield LOGS.name, envelope | asdict(line) | {"ts": line.ts_us}
    if sample.inventory:
        document = msgspec.json.encode(sample.inventory)
        if (digest := _digest(document)) != memory.inventory_digest:
            memory.inventory_digest = digest
            yield INVENTORY.name, envelope | {"ts": sample.ts_us, "document": document.decode()}


def _is_new(event: Event, sample: Sample, memory: NodeMemory) -> bool:
    """The kernel log has more to say than NVML, so it wins unless it comes second."""
    if sample.origin == "imported":
        return True  # Files come in any order. The view shows each id once.
    if sample.boot_id != memory.boot_id:
        memory.boot_id, memory.log_position = sample.boot_id, -1
        memory.logged_at_us, memory.unlogged = {}, []
    xid = f"{event.pci}/{event.kind}/{event.code}"
    was_just_logged = abs(event.ts_us - memory.logged_at_us.get(xid, -math.inf)) <= _SAME_XID_US
    if event.witness == FROM_NVML:
        if was_just_logged:
            return False
        memory.unlogged = [*memory.unlogged[-_XIDS_KEPT:], (xid, event.ts_us)]
    elif event.witness == FROM_KERNEL_LOG and event.position is not None:
        if event.position <= memory.log_position:  # An agent reads the whole log at each start.
            return False
        memory.log_position = event.position
        if event.code == OFF_THE_BUS and was_just_logged:  # The driver says so twice, in two ways.
            return False
        memory.logged_at_us.pop(xid, None)
        memory.logged_at_us[xid] = event.ts_us
        if len(memory.logged_at_us) > _XIDS_KEPT:
            del memory.logged_at_us[next(iter(memory.logged_at_us))]
        for stored in memory.unlogged:
            if stored[0] == xid and abs(event.ts_us - stored[1]) <= _SAME_XID_US:
                memory.unlogged.remove(stored)
                return False
    return True


def _event_id(event: Event, sample: Sample) -> str:
    """The same for a log record that reaches the store again through another stream."""
    if sample.origin == "imported" or event.position is None:
        place = [event.ts_us, event.device, event.position]
    else:
        place = [sample.boot_id, event.position]
    return _digest(msgspec.json.encode([sample.node, *place, event.message]))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:20]
