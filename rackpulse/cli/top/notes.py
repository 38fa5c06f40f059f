"""What is wrong with a node, in lines for below the tables."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rackpulse.analysis.recent import Recent
from rackpulse.cli.top.series import Series, series_of
from rackpulse.model.catalogue import SOURCE
from rackpulse.model.xids import explained
from rackpulse.presentation.formatting import ALARMING_SOURCE_STATES, card_faults, duration

LONGEST_HOLD_BACK = len("application clocks")
"""Several reasons at once go into a note, so that a card keeps to one line."""


class Note(NamedTuple):
    is_grave: bool
    subjects: list[str]
    text: str


def find_notes(recent: Recent, cards: Sequence[Series], ports: Sequence[Series]) -> list[Note]:
    """The grave ones first. Devices with the same finding share a note."""
    subjects = defaultdict(list)
    for is_grave, subject, text in _findings(recent, cards, ports):
        subjects[is_grave, text].append(subject)
    notes = (Note(is_grave, names, text) for (is_grave, text), names in subjects.items())
    return sorted(notes, key=lambda note: not note.is_grave)


def _findings(
    recent: Recent, cards: Sequence[Series], ports: Sequence[Series]
) -> Iterator[tuple[bool, str, str]]:
    for card in cards:
        if faults := card_faults(card.last, [peer.last for peer in cards]):
            yield True, card.name, "; ".join(faults)
    for port in ports:
        if not port.is_reporting and port.last["kind"] == "rdma":
            yield True, port.name, f"no readings since {port.last['ts']:%H:%M:%S}"
    for source in series_of(SOURCE, recent):
        if source.last["state"] in ALARMING_SOURCE_STATES:
            yield True, f"{source.last['source']} source", source.last["reason"]
    for card in cards:
        if len(reasons := card.now("held_back") or "") > LONGEST_HOLD_BACK:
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
