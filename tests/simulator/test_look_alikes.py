import random

from rackpulse.simulator import look_alikes
from tests.support.simulated import MICRO, delivered, gpus_of, growth, ports_of, samples_at, training_fleet


def fleet_with(look_alike):
    fleet = training_fleet()
    look_alike(random.Random(1), fleet, fleet.queues[0], 100 * MICRO)
    return fleet


def test_a_drained_node_is_silent_for_minutes_and_returns_with_a_new_boot():
    arrivals = delivered(fleet_with(look_alikes.drain_and_reboot), until_s=740)
    [back] = {sample.node for _, sample in arrivals if sample.boot_id != arrivals[0][1].boot_id}
    its = [sample for _, sample in arrivals if sample.node == back]
    last = [sample for sample in its if sample.boot_id == its[0].boot_id][-1]
    first = its[its.index(last) + 1]
    assert not last.job_usage and not first.job_usage
    assert 180 <= (first.ts_us - last.ts_us) / MICRO <= 480 + 2 * 20
    assert first.inventory and first.cpu[0].busy_us < last.cpu[0].busy_us


def test_cleared_port_counters_fall_on_one_node():
    earlier, later = samples_at(fleet_with(look_alikes.clear_port_counters), 99, 101)
    fallen = [
        place for place, grown in growth(ports_of(earlier), ports_of(later), "tx_bytes").items() if grown < 0
    ]
    assert len(fallen) == 8 and len({node for node, _ in fallen}) == 1


def test_capped_gpus_share_one_limit_and_keep_to_it():
    earlier, later = map(gpus_of, samples_at(fleet_with(look_alikes.cap_power), 100, 200))
    [limit_mw] = {gpu.power_limit_mw for gpu in later.values()}
    assert max(growth(earlier, later, "energy_mj").values()) / 100 <= limit_mw < 700_000


def test_an_applications_storm_has_only_its_own_codes():
    [samples] = samples_at(fleet_with(look_alikes.crash_application), 101)
    assert {event.code for sample in samples.values() for event in sample.events} == {13, 43}
