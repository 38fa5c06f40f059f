"""Figures on sizes, free space, and the damaged files that were set aside."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from rackpulse.presentation.formatting import age, counted, size
from rackpulse.processors.status.figures import MAX_LISTED, State, StatusFigure, gravest, is_recent
from rackpulse.processors.status.measures import Measure


def file_sizes(folder: str | Path) -> Iterator[int]:
    """The sizes of all files below the folder. Those that maintenance deletes meanwhile are skipped."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from file_sizes(entry.path)
            else:
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False).st_size


def free_space(measure: Measure, folder: Path, min_bytes: int, action: str) -> StatusFigure:
    free = shutil.disk_usage(folder).free
    if free < min_bytes:
        return StatusFigure(measure, free, "bad", f"only {size(free)} free on its disk", action)
    return StatusFigure(measure, free, "ok", f"{size(free)} free on its disk")


def set_aside(
    counting: Measure, listing: Measure, paths: Iterable[Path], now: datetime
) -> Iterator[StatusFigure]:
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            # A file that was set aside by renaming keeps its mtime, so use the ctime.
            found.append((datetime.fromtimestamp(path.stat().st_ctime, UTC), str(path)))
    each = []
    for at, name in sorted(found, reverse=True):
        state: State = "bad" if is_recent(at, now) else "note"
        each.append(StatusFigure(listing, at.timestamp(), state, f"set aside {age(at, now)}", subject=name))
    action = "Look for a power cut or a failing disk, then delete what was set aside." if each else ""
    text = f"{counted(len(each), 'damaged file')} set aside" if each else ""
    yield StatusFigure(counting, len(each), gravest(figure.state for figure in each), text, action)
    yield from each[:MAX_LISTED]
