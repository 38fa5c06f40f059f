import pytest

from rackpulse.processors.ingest.flush_policy import FlushPolicy


@pytest.mark.parametrize(
    ("rows", "waited_s", "is_due"),
    [
        (0, 4.9, False),
        (0, 5, True),
        (99, 5, True),
        (100, 9.9, False),
        (100, 10, True),
        (399, 0, False),
        (400, 0, True),
    ],
)
def test_a_flush_waits_twice_as_long_when_busy_and_not_at_all_when_full(rows, waited_s, is_due):
    policy = FlushPolicy(interval_s=5, busy_rows=100, max_rows=400)
    assert policy.is_due(rows, last_flush_s=1000, now_s=1000 + waited_s) == is_due
