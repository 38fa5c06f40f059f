import random

import pytest

from rackpulse.simulator.workload import PauseSchedule, any_training
from tests.support.simulated import MICRO, STEADY, gpus_of, growth, ports_of, samples_at, training_fleet


def stored_bytes(samples):
    """To local disks, and through the storage ports, which Lustre uses too."""
    on_disk = sum(sample.disk[0].written_bytes for sample in samples.values())
    return on_disk + sum(port.tx_bytes for port in ports_of(samples, "storage").values())


@pytest.mark.parametrize("seed", range(12))
def test_a_checkpoint_stops_the_collectives_while_some_node_writes(seed):
    fleet = training_fleet(
        STEADY._replace(schedule=PauseSchedule(start_up_s=10, work_s=100, checkpoint_s=300)), seed
    )
    # It starts between 100 and 120 s, and lasts 240 s at least.
    earlier, later = samples_at(fleet, 130, 330)
    assert set(growth(gpus_of(earlier), gpus_of(later), "nvlink_tx_bytes").values()) == {0}
    assert max(gpu.power_mw for gpu in gpus_of(later).values()) < 175_000
    assert stored_bytes(later) - stored_bytes(earlier) > 200 * 0.9e8


def test_no_pause_of_a_sound_job_is_longer_than_five_minutes():
    profiles = [any_training(random.Random(seed), 8, (120, 120)) for seed in range(50)]
    jobs = [training_fleet(profile).queues[0].job_at(MICRO) for profile in profiles]
    assert 270 < max(pause.span.length_s for job in jobs for pause in job.pauses) <= 300
