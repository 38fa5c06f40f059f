"""Sizes, free space, and the files that were set aside."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from rackpulse.presentation.formatting import age, counted, size
from rackpulse.processors.status.figures import MOST_LISTED, Figure, Measure, State, gravest, is_recent


def file_sizes(folder: str | Path) -> Iterator[int]:
    """Of all files below. Upkeep deletes some while we look."""
    with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from file_sizes(entry.path)
            else:
                with suppress(FileNotFoundError):
                    yield entry.stat(follow_symlinks=False).st_size


def free_space(measure: Measure, folder: Path, least_bytes: int, action: str) -> Figure:
    free = shutil.disk_usage(folder).free
    if free < least_bytes:
        return Figure(measure, free, "bad", f"only {size(free)} free on its disk", action)
    return Figure(measure, free, "ok", f"{size(free)} free on its disk")


def set_aside(counting: Measure, listing: Measure, paths: Iterable[Path], now: datetime) -> Iterator[Figure]:
    found = []
    for path in paths:
        with suppress(FileNotFoundError):
            # Renaming changes only this one of a file's times.
            found.append((datetime.fromtimestamp(path.stat().st_ctime, UTC), str(path)))
    each = []
    for at, name in sorted(found, reverse=True):
        state: State = "bad" if is_recent(at, now) else "note"
        each.append(Figure(listing, at.timestamp(), state, f"set aside {age(at, now)}", subject=name))
    action = "Look for a power cut or a failing disk, then delete what was set aside." if each else ""
    told = f"{counted(len(each), 'damaged file')} set aside" if each else ""
    yield Figure(counting, len(each), gravest(figure.state for figure in each), told, action)
    yield from each[:MOST_LISTED]
