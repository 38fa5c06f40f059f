"""Finds a node's problems, for the notes below the tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rackpulse.analysis.recent import RecentRows
from rackpulse.cli.top.series import DeviceHistory, device_histories
from rackpulse.model.catalogue import SOURCE
from rackpulse.model.xids import explained
from rackpulse.presentation.formatting import ALARMING_SOURCE_STATES, duration, gpu_faults

MAX_THROTTLE_TEXT = len("application clocks")
"""Longer lists of throttle reasons go into a note, so that each GPU takes one line."""


class Note(NamedTuple):
    is_serious: bool
    subjects: list[str]
    text: str


def find_notes(
    recent: RecentRows, cards: Sequence[DeviceHistory], ports: Sequence[DeviceHistory]
) -> list[Note]:
    """The notes, serious ones first. Devices with the same problem share one note."""
    subjects = defaultdict(list)
    for is_serious, subject, text in _findings(recent, cards, ports):
        subjects[is_serious, text].append(subject)
    notes = (Note(is_serious, names, text) for (is_serious, text), names in subjects.items())
    return sorted(notes, key=lambda note: not note.is_serious)


def _findings(
    recent: RecentRows, cards: Sequence[DeviceHistory], ports: Sequence[DeviceHistory]
) -> Iterator[tuple[bool, str, str]]:
    for card in cards:
        if faults := gpu_faults(card.last, [peer.last for peer in cards]):
            yield True, card.name, "; ".join(faults)
    for port in ports:
        if not port.is_reporting and port.last["kind"] == "rdma":
            yield True, port.name, f"no readings since {port.last['ts']:%H:%M:%S}"
    for source in device_histories(SOURCE, recent):
        if source.last["state"] in ALARMING_SOURCE_STATES:
            yield True, f"{source.last['source']} source", source.last["reason"]
    for card in cards:
        if len(reasons := card.now("held_back") or "") > MAX_THROTTLE_TEXT:
            yield True, card.name, f"held back by {reasons}"
    first_ts = min((rows[0]["ts"] for rows in recent.rows.values() if rows), default=recent.ts)
    for device in [*cards, *ports]:
        if growth := ", ".join(f"{name} +{count}" for name, count in device.fresh_errors.items()):
            yield False, device.name, f"{growth} in the last {duration(recent.ts - first_ts)}"
    for xid in {(xid["device"], xid["kind"], xid["code"]): explained(xid) for xid in recent.xids}.values():
        kind, subject = ("SXid", "switch") if xid["kind"] == "sxid" else ("Xid", "GPU")
        text = f"{kind} {xid['code']} at {xid['ts']:%H:%M:%S}. {xid['meaning']}"
        yield xid["severity"] != "info", f"{subject} {xid['device'] or '?'}", text
    for port in ports:
        for counter in port.last["saturated"]:
            yield False, port.name, f"{counter} is stuck at its limit"
