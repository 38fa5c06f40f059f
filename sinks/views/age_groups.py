"""Lets a query of any shape skip the files that are much older or newer than its condition on `ts`.

DuckDB opens every file of a scan, but drops a branch of a UNION ALL whose condition contradicts the query's.
So a view has one scan for each age of files, with a condition that all of their rows meet. Each scan takes
time to bind, so there are only a few.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import HOUR_US
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.views.files import listing
from rackpulse.sinks.views.scans import between_sql, read_files

_AGES_H = (1, 6, 24, 7 * 24)
_REMOTE_AGES_DAYS = (1, 2, 3, 4, 5, 6, 7, 14, 21, 35, 49, 70, 91, 182, 365)
_REMOTE_AGES_H = (1, 3, 6, 12, *(24 * days for days in _REMOTE_AGES_DAYS))
"""In a bucket, opening a file may mean downloading it, so more scans are worth their time."""
_REMOTE_HOURLY_AGES_H = tuple(24 * days for days in (2, 8, 35, 91, 365))
_FEW_REMOTE_BYTES = 16 * 2**20
FEW_FILES = 16
"""Opening this many files takes about as long as binding another scan."""
_Bounded = list[tuple[int, int, DataFile]]
"""Files, each after its `bounds_us`."""


class AgeGroup(NamedTuple):
    files: str
    """SQL for the list of files."""
    condition: str
    """SQL that holds for every row in them."""


def group_by_age(
    files: Sequence[DataFile], is_remote: bool = False, is_hourly: bool = False
) -> list[AgeGroup]:
    """Put each file into exactly one group, by its last row.

    Ages count from the newest row, unless that is in the future, so a store that has ended is grouped too.
    """
    rest = [(*file.bounds_us, file) for file in files if file.span_us]
    newest_us = min(max((last for _, last, _ in rest), default=0), wall_clock_us())
    groups = []
    remote_ages_h = _REMOTE_HOURLY_AGES_H if is_hourly else _REMOTE_AGES_H
    for age_h in remote_ages_h if is_remote else _AGES_H:
        since_us = newest_us - age_h * HOUR_US
        older = [one for one in rest if one[1] < since_us]
        if _are_few(older, is_remote):
            break
        groups.append([one for one in rest if one[1] >= since_us])
        rest = older
        if is_remote and len(groups) > 1 and _are_few(joined := groups[-2] + groups[-1], is_remote):
            groups[-2:] = [joined]
    if not groups:
        return _unbounded(files)
    bounded = [_bounded(group) for group in (*groups, rest) if group]
    return bounded + _unbounded([file for file in files if not file.span_us])


def _are_few(group: _Bounded, is_remote: bool) -> bool:
    """Whether the files are too few to be worth a scan of their own."""
    is_large = is_remote and sum(file.size_bytes for *_, file in group) > _FEW_REMOTE_BYTES
    return len(group) <= FEW_FILES and not is_large


def read_groups(groups: Sequence[AgeGroup], columns: str) -> str:
    """Like `read_files`. The columns must include `ts`."""
    scans = [f"FROM {read_files(group.files, columns)} WHERE {group.condition}" for group in groups]
    return f"({' UNION ALL '.join(scans)})" if scans else ""


def _bounded(group: _Bounded) -> AgeGroup:
    firsts_us, lasts_us, files = zip(*group, strict=True)
    return AgeGroup(listing(files), between_sql(min(firsts_us), max(lasts_us)))


def _unbounded(files: Sequence[DataFile]) -> list[AgeGroup]:
    return [AgeGroup(listing(files), "true")] if files else []
