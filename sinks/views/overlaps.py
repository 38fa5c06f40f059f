"""Finds the times at which a window may have several parts, which a view must merge.

A compacted file has one part for each window and key. So a view needs to merge only at times that two files
share, or that a file which is not yet compacted or rolled up covers.
"""

from collections.abc import Iterator, Sequence

from rackpulse.sinks.tables.file_names import is_merged
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.views.pruning import merge_spans
from rackpulse.sinks.views.scans import between_sql


def shared_times_sql(files: Sequence[DataFile], pending: Sequence[DataFile], window_s: int) -> str | None:
    """Return a condition on `ts` that holds for every window with several parts, or None to merge all."""
    spans_us = [file.span_us for file in files if file.span_us]
    unmerged_us = [file.span_us for file in files if file.span_us and not is_merged(file.key)]
    if not all(file.span_us for file in (*files, *pending)) or len(unmerged_us) == len(files):
        return None
    window_us = window_s * 1_000_000
    unmerged_us += [(span[0] // window_us * window_us, span[1]) for file in pending if (span := file.span_us)]
    ranges_us = merge_spans([*unmerged_us, *_intersections(spans_us)])
    return f"({' OR '.join(between_sql(*span) for span in ranges_us) or 'false'})"


def _intersections(spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    reached = None
    for first, last in sorted(spans):
        if reached is not None and first <= reached:
            yield first, min(last, reached)
        reached = last if reached is None else max(last, reached)
