import pytest

from rackpulse.model import GpuReading
from rackpulse.model.readings.gpu import HARDWARE_SLOWDOWN, POWER_CAP
from rackpulse.producers.gpu.amd.gpu_metrics import parse_table
from rackpulse.producers.gpu.amd.meters import EnergyMeter, ThrottleMeter
from tests.support.amd import table

JOULE = 2**16


def energies_j(counters_j, power_w=100, seconds=range(9)):
    meter = EnergyMeter(longest_gap_s=5)
    readings = (
        meter.read_mj(second * 10**6, counter and counter * JOULE, power_w and power_w * 1000)
        for second, counter in zip(seconds, counters_j, strict=False)
    )
    return [one and one / 1000 for one in readings]


def test_the_captured_counter_is_in_units_of_a_65536th_joule():
    assert EnergyMeter(5).read_mj(0, 17691682, 36_000) == pytest.approx(269_950, abs=5)


@pytest.mark.parametrize(
    ("counters_j", "expected_j"),
    [
        ([500, 590, 720], [500, 590, 720]),
        ([0, 0, 0], [None, 100, 200]),
        ([500, 500, 500], [500, 600, 700]),
        ([500, 500, 730, 800], [500, 600, 730, 800]),
        ([500, None, 730], [500, 600, 730]),
        ([65_500, 60, 150], [65_500, 65_600, 65_690]),
    ],
    ids=["moves", "reads 0", "stands still", "is late", "is missing once", "wraps"],
)
def test_energy_at_100_w_when_the_counter(counters_j, expected_j):
    assert energies_j(counters_j) == expected_j


def test_without_counter_and_power_there_is_no_energy():
    assert energies_j([0, 0, 0], power_w=None) == [None] * 3


def test_power_is_not_integrated_over_a_gap():
    assert energies_j([0] * 5, seconds=[0, 1, 2, 60, 61]) == [None, 100, 200, None, 100]


def throttling(*steps):
    """Each step is one second later, and has the counts of ticks that are not 0."""
    meter, zeros = ThrottleMeter(), dict.fromkeys(["prochot", "ppt", "socket_thm", "vr_thm", "hbm_thm"], 0)
    for second, counts in enumerate(steps):
        meter.fill(reading := GpuReading(second * 10**6, "AMD-1"), parse_table(table(7, **zeros | counts)))
    return reading.held_back_bits, reading.power_capped_ns, reading.heat_capped_ns


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"ticks": 6000}, (0, 0, 0)),
        ({"ticks": 6000, "ppt": 250}, (POWER_CAP, 250_000_000, 0)),
        ({"ticks": 6000, "socket_thm": 300, "hbm_thm": 400}, (0x20, 0, 400_000_000)),
        ({"ticks": 6000, "prochot": 200}, (0, 0, 0)),
        ({"ticks": 6000, "prochot": 1000}, (HARDWARE_SLOWDOWN, 0, 0)),
        ({"ticks": 5000}, (None, None, None)),
        ({"ticks": 10, "prochot": 10}, (None, None, None)),
    ],
)
def test_throttling_is_a_residencys_growth_over_that_of_the_ticks(counts, expected):
    assert throttling({"ticks": 5000}, counts) == expected


def test_old_residencies_and_the_status_that_is_always_0_say_nothing():
    assert throttling({"ticks": 5000, "prochot": 4000}) == (None, None, None)
    ThrottleMeter().fill(reading := GpuReading(0, "AMD-1"), parse_table(table(5, throttle=0)))
    assert reading.held_back_bits is None


def test_a_counter_that_restarts_during_a_gap_adds_no_energy():
    meter = EnergyMeter(longest_gap_s=5)
    meter.read_mj(0, 1000 * 2**16, 100_000)
    assert meter.read_mj(36_000 * 10**6, 2**16, 100_000) is None
    assert meter.read_mj(36_001 * 10**6, 101 * 2**16, 100_000) == 1_100_000
