"""Figures on free space, and on the damaged files that were set aside."""

import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from pathlib import Path

from rackpulse.presentation.formatting import age, counted, size
from rackpulse.processors.status.figures import MAX_LISTED, State, StatusFigure, gravest, is_recent
from rackpulse.processors.status.measures import Measure


def free_space(measure: Measure, folder: Path, min_bytes: int, action: str) -> StatusFigure:
    free = shutil.disk_usage(folder).free
    if free < min_bytes:
        return StatusFigure(measure, free, "bad", f"only {size(free)} free on its disk", action)
    return StatusFigure(measure, free, "ok", f"{size(free)} free on its disk")


def set_aside(
    counting: Measure, listing: Measure, times: Mapping[str, datetime], now: datetime
) -> Iterator[StatusFigure]:
    """Yield the count of damaged files, and then a figure for each. `times` are by the file's address."""
    each = []
    for at, name in sorted(((at, name) for name, at in times.items()), reverse=True):
        state: State = "bad" if is_recent(at, now) else "note"
        each.append(StatusFigure(listing, at.timestamp(), state, f"set aside {age(at, now)}", subject=name))
    action = "Look for a power cut or a failing disk, then delete what was set aside." if each else ""
    text = f"{counted(len(each), 'damaged file')} set aside" if each else ""
    yield StatusFigure(counting, len(each), gravest(figure.state for figure in each), text, action)
    yield from each[:MAX_LISTED]
