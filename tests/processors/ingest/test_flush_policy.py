import pytest

from rackpulse.processors.ingest.flush_policy import Buffered, FlushPolicy

POLICY = FlushPolicy(interval_s=10, enough_rows=100, enough_samples_per_node=20, max_rows=400)


@pytest.mark.parametrize(
    ("now_s", "is_due"),
    [(1009.9, False), (1010, True), (999, True)],
    ids=["early", "on the clock", "clock stepped back"],
)
def test_a_flush_is_due_at_each_multiple_of_the_interval(now_s, is_due):
    assert POLICY.is_due(Buffered(0, 0), last_flush_s=1007, now_s=now_s) == is_due


@pytest.mark.parametrize(
    ("rows", "samples_per_node", "is_due"),
    [(399, 19, False), (400, 1, True), (99, 500, False), (100, 20, True)],
    ids=["many nodes", "too many nodes", "short backlog", "long backlog"],
)
def test_a_flush_is_due_early_when_the_buffer_is_full(rows, samples_per_node, is_due):
    assert POLICY.is_due(Buffered(rows, samples_per_node), last_flush_s=1007, now_s=1007) == is_due
