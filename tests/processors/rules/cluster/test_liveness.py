import pytest

from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.backlogs import Backlog
from rackpulse.processors.rules.cluster.liveness import Liveness, TrackedNode, watermark_us


def node(second, tick_s=1, partition="0", waited_s=0):
    sample = LastSample(second * 10**6, tick_s * 1000, "measured", (), partition)
    return TrackedNode(sample, Liveness(sample.ts_us, sample.ts_us), 0, Backlog(waited_s))


@pytest.mark.parametrize(
    ("tick_s", "late_s", "reach_s"), [(1, 988, 989), (60, 940, 1000), (1, 400, 1001)], ids=str
)
def test_the_watermark_waits_for_a_node_that_is_a_little_late(tick_s, late_s, reach_s):
    assert watermark_us([node(second, tick_s) for second in (1000, 1000, late_s)]) == reach_s * 10**6


@pytest.mark.parametrize(("waited_s", "reach_s"), [(10, 5001), (3600, 1401)])
def test_the_watermark_waits_for_a_partition_with_old_samples_only_if_it_has_a_backlog(waited_s, reach_s):
    behind = [node(1400, partition="1", waited_s=waited_s)] * 2
    assert watermark_us([node(5000), node(5000), *behind]) == reach_s * 10**6
