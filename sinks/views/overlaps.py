"""Finds the times at which a window may have several parts, which a view must merge.

A compacted file has one part for each window and key. So a view needs to merge only at times that two files
share, or that a file which is not yet compacted covers.
"""

from collections.abc import Iterator, Sequence

from rackpulse.sinks.tables.parquet import MERGED_SUFFIX
from rackpulse.sinks.tables.snapshots import StoredFile
from rackpulse.sinks.views.pruning import merge_spans


def shared_times_sql(files: Sequence[StoredFile]) -> str | None:
    """Return a condition on `ts` that holds for every window with several parts, or None to merge all."""
    spans_us = [file.span_us for file in files if file.span_us]
    unmerged_us = [file.span_us for file in files if file.span_us and not _is_merged(file)]
    if len(spans_us) < len(files) or len(unmerged_us) == len(files):
        return None
    ranges_us = merge_spans([*unmerged_us, *_intersections(spans_us)])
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


def _moment(at_us: int) -> str:
    return f"make_timestamptz({at_us})"
