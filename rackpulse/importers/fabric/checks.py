"""What the importers of fabric tests share: a check's id, time and limits."""

import hashlib
import re
import time
from collections.abc import Iterable, Sequence
from datetime import UTC

import msgspec
from natsort import natsorted

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.text import BadCellError, TextFile, quoted
from rackpulse.importers.times import is_time, to_utc_us, zone_note
from rackpulse.model.checks import MAX_MEASUREMENTS, MAX_NODE_NAME_LENGTH, MAX_NODES, Check, Outline
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.system.errors import RackpulseError

_ID_DIGITS = 12
_OTHER_DATE_FORMS = {
    r"(\d{4})(\d\d)(\d\d)[_T -](\d\d)(\d\d)(\d\d)": r"\1-\2-\3 \4:\5:\6",
    r"[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:]{8}) (\d{4})": r"\1 \2 \4 \3",
}


def new_check(
    file: TextFile,
    options: ImportOptions,
    source: str,
    parsed: object,
    *,
    method: str,
    nodes: Sequence[str],
    notes: Iterable[str],
    date: str = "",
) -> Check:
    """A check without rows. Its id is a hash of `parsed`, the run's content, so copies get the same id."""
    refuse_bad_names(file, nodes)
    ts_us, time_note, date_key = _check_time(file, options, date)
    digest = hashlib.sha256(msgspec.json.encode([source, parsed, date_key], order="deterministic"))
    outline = Outline(
        ts_us=ts_us,
        ended_us=ts_us,
        nodes=tuple(natsorted(set(nodes))),
        method=wire_text(method, LONG_TEXT_BYTES),
        notes=tuple(wire_text(note, LONG_TEXT_BYTES) for note in [*notes, time_note] if note),
    )
    return Check(id=digest.hexdigest()[:_ID_DIGITS], source=source, origin="imported", outline=outline)


def _check_time(file: TextFile, options: ImportOptions, stated: str) -> tuple[int, str, int | str]:
    """The stated time or else that of the file's last change, a note on it, and the date for the id.

    That date ignores zones, so that --timezone does not change the id.
    """
    date = stated.strip()
    for pattern, layout in _OTHER_DATE_FORMS.items():
        if match := re.fullmatch(pattern, date):
            date = match.expand(layout)
    if is_time(date):
        try:
            [ts_us], is_local = to_utc_us([date], [None], options.zone, options.date_order)
            [clock_us], _ = to_utc_us([date], [None], UTC, options.date_order)
        except BadCellError as error:
            raise RackpulseError(f"{file.path}: {quoted(stated)} {error}") from None
        return ts_us, zone_note(options.zone) if is_local else "", clock_us
    # A file server's clock may be ahead of ours.
    changed_ns = max(0, min(file.path.stat().st_mtime_ns, time.time_ns()))
    why = f"The file's date, {quoted(stated)}, cannot be read" if date else "The file has no date"
    return changed_ns // 1000, f"{why}, so the check has the time at which it was last changed.", date


def contents_of(file: TextFile, checks: Iterable[Check], notes: Iterable[str] = ()) -> Contents:
    """The file's checks. A run that it repeats is kept once."""
    distinct = {check.id: check for check in checks}
    return Contents(file.path, "check", checks=list(distinct.values()), notes=list(notes))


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
