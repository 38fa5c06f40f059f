import pytest

from rackpulse.processors.ingest.flush_policy import FlushPolicy


@pytest.mark.parametrize(
    ("rows", "now_s", "is_due"),
    [(0, 1009.9, False), (0, 1010, True), (399, 1007, False), (400, 1007, True), (0, 999, True)],
    ids=["early", "on the clock", "room left", "full", "clock stepped back"],
)
def test_a_flush_is_due_at_each_multiple_of_the_interval_and_when_full(rows, now_s, is_due):
    assert FlushPolicy(interval_s=10, max_rows=400).is_due(rows, last_flush_s=1007, now_s=now_s) == is_due
