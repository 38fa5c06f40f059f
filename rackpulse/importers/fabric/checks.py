"""What the importers of fabric tests share: a check's id, time and limits."""

import hashlib
import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import NamedTuple

import msgspec
from natsort import natsorted

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.text import BadCellError, TextFile, quoted
from rackpulse.importers.times import is_time, to_utc_us, zone_note
from rackpulse.model.checks import (
    MAX_MEASUREMENTS,
    MAX_NODE_NAME_LENGTH,
    MAX_NODES,
    MAX_VALUE,
    Check,
    Measurement,
    Outline,
)
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.system.errors import RackpulseError

NOUN = "check"

_ID_DIGITS = 12
_FIGURE = re.compile(r"[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_OTHER_DATE_FORMS = {
    r"(\d{4})(\d\d)(\d\d)[_T -](\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:]{8}) (\d{4})": r"\1 \2 \4 \3",
}


class CheckTime(NamedTuple):
    ts_us: int
    note: str
    stated: int | str = ""
    """The date as the file gives it, ignoring zones, or its text if unreadable. It is part of the id."""


def check_time(file: TextFile, options: ImportOptions, stated: str = "") -> CheckTime:
    """The time that the file states, or else that of its last change."""
    spelt = stated.strip()
    for pattern, layout in _OTHER_DATE_FORMS.items():
        if match := re.fullmatch(pattern, spelt):
            spelt = match.expand(layout)
    if is_time(spelt):
        try:
            [ts_us], is_local = to_utc_us([spelt], [None], options.zone, options.date_order)
            [clock_us], _ = to_utc_us([spelt], [None], UTC, options.date_order)
        except BadCellError as error:
            raise RackpulseError(f"{file.path}: {quoted(stated)} {error}") from None
        return CheckTime(ts_us, zone_note(options.zone) if is_local else "", clock_us)
    # A file server's clock may be ahead of ours.
    changed_ns = max(0, min(file.path.stat().st_mtime_ns, time.time_ns()))
    why = f"The file's date, {quoted(stated)}, cannot be read" if spelt else "The file has no date"
    return CheckTime(
        changed_ns // 1000, f"{why}, so the check has the time at which it was last changed.", spelt
    )


def new_check(
    source: str,
    parsed: object,
    when: CheckTime,
    *,
    method: str,
    nodes: Iterable[str],
    measurements: list[Measurement],
    notes: Iterable[str] = (),
) -> Check:
    """A check whose id is a hash of `parsed`, the run's content, so that copies get the same id."""
    digest = hashlib.sha256(
        msgspec.json.encode([source, parsed, when.stated], order="deterministic")
    ).hexdigest()
    outline = Outline(
        ts_us=when.ts_us,
        ended_us=when.ts_us,
        nodes=tuple(natsorted(set(nodes))),
        method=wire_text(method, LONG_TEXT_BYTES),
        notes=tuple(wire_text(note, LONG_TEXT_BYTES) for note in [*notes, when.note] if note),
    )
    return Check(
        id=digest[:_ID_DIGITS], source=source, origin="imported", outline=outline, measurements=measurements
    )


def contents_of(file: TextFile, checks: Iterable[Check], notes: Iterable[str] = ()) -> Contents:
    """The file's checks. A run that it repeats is kept once."""
    distinct = {check.id: check for check in checks}
    return Contents(file.path, NOUN, checks=list(distinct.values()), notes=list(notes))


def to_figure(text: str) -> float | None:
    """The number, or None if the text is negative, too large or not a number."""
    return float(text) if _FIGURE.fullmatch(text) and float(text) <= MAX_VALUE else None


def refuse_bad_names(file: TextFile, nodes: Sequence[str]) -> None:
    if len(nodes) > MAX_NODES:
        raise RackpulseError(f"{file.path} names {len(nodes):,} nodes; a check holds {MAX_NODES:,}")
    for node in nodes:
        if not (node.strip() and node.isprintable() and len(node.encode()) <= MAX_NODE_NAME_LENGTH):
            raise RackpulseError(
                f"{file.path}: {quoted(node)} is not a node's name, "
                f"which has 1 to {MAX_NODE_NAME_LENGTH} printable characters"
            )


def refuse_too_many(file: TextFile, results: int) -> None:
    if results > MAX_MEASUREMENTS:
        raise RackpulseError(f"{file.path} has over {MAX_MEASUREMENTS:,} results, which is all a check holds")
