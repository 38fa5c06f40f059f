import pytest

from rackpulse.processors.rules.cluster.hearing import Pulse, watermark_us


@pytest.mark.parametrize(
    ("tick_s", "late_s", "reach_s"), [(1, 988, 989), (60, 940, 1000), (1, 400, 1001)], ids=str
)
def test_the_watermark_waits_for_a_node_that_is_a_little_late(tick_s, late_s, reach_s):
    pulses = [Pulse(second * 10**6, tick_s * 1000, "measured", ()) for second in (1000, 1000, late_s)]
    assert watermark_us(pulses) == reach_s * 10**6
