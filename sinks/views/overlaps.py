"""Which windows may have several parts.

Compaction leaves one part for each window and key in its file. So only the windows at times that two files
share, or that a file fresh from a flush holds, need to be merged when they are read.
"""

from collections.abc import Iterator, Sequence

from rackpulse.sinks.tables.parquet import MERGED_SUFFIX
from rackpulse.sinks.tables.snapshots import StoredFile


def shared_times_sql(files: Sequence[StoredFile]) -> str | None:
    """A condition on `ts` that holds for every window of several parts. None if any window may be one."""
    spans_us = [file.span_us for file in files if file.span_us]
    unmerged_us = [file.span_us for file in files if file.span_us and not _is_merged(file)]
    if len(spans_us) < len(files) or len(unmerged_us) == len(files):
        return None
    ranges_us = _joined([*unmerged_us, *_intersections(spans_us)])
    conditions = [f"ts BETWEEN {_moment(first)} AND {_moment(last)}" for first, last in ranges_us]
    return f"({' OR '.join(conditions) or 'false'})"


def _is_merged(file: StoredFile) -> bool:
    return file.path.name.endswith(MERGED_SUFFIX)


def _intersections(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    reached = None
    for first, last in sorted(spans):
        if reached is not None and first <= reached:
            yield first, min(last, reached)
        reached = last if reached is None else max(last, reached)


def _joined(spans: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if joined and first <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(last, joined[-1][1])
        else:
            joined.append((first, last))
    return joined


def _moment(at_us: int) -> str:
    return f"make_timestamptz({at_us})"
