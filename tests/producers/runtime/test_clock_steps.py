import time

import pytest

from rackpulse.model import decode_sample
from rackpulse.stream.spool.queue import Spool
from tests.support.clocks import WrongClock
from tests.support.programs import RACKPULSE, wait_until

pytestmark = pytest.mark.slow

HOUR_S, YEAR_S = 3600, 365 * 86_400


def test_a_running_agent_follows_each_step_of_its_clock(slurm, nvml, programs, tmp_path):
    submitted_s = time.time()
    # For a job without a limit, squeue prints no end that is later than its own clock.
    job_id = slurm.sbatch("exec sleep 600", "--time=20")
    slurm.wait_for(job_id, "RUNNING")
    clock, folder = WrongClock(tmp_path / "clock"), tmp_path / "spool"
    often = {"RACKPULSE_SLOW_INTERVAL": "1", "RACKPULSE_SLURM_INTERVAL": "5"}
    environment = slurm.environment | clock.environment | often
    command = [*slurm.inside, RACKPULSE, "agent", "--slurm", "--spool", folder]
    agent = programs.start(*command, env=environment)
    agent.wait_for("Sampling")

    def samples():
        with Spool(folder, "follower") as spool:
            return [decode_sample(record.payload) for _, record in spool.read(0, 10**9)]

    for offset_s in (0, 60, -60, 8 * HOUR_S, -8 * HOUR_S, YEAR_S, -YEAR_S, 0):
        clock.set(offset_s)
        since_s, count = time.time() + offset_s, len(samples())

        def whole(since_s=since_s, count=count):
            stepped = [one for one in samples()[count:] if 0 < one.ts_us / 1e6 - since_s < 50]
            return [one for one in stepped if one.cpu and one.gpu and one.job_usage and one.process]

        [job] = wait_until(whole)[-1].job_usage
        assert 0 < job.age_ms / 1000 < time.time() - submitted_s
    clock.set(-YEAR_S)
    slurm.run("scancel", job_id)
    wait_until(
        lambda: any(
            (job_id, "CANCELLED") == (r.job_id, r.state) for one in samples() for r in one.job_records
        )
    )
    agent.interrupt()

    everything = samples()
    assert [one.sequence for one in everything] == list(range(len(everything)))
    ages_ms = [job.age_ms for one in everything for job in one.job_usage]
    assert ages_ms == sorted(ages_ms)
    records = [record for one in everything for record in one.job_records if record.job_id == job_id]
    assert [record.state for record in records] == ["RUNNING", "CANCELLED"]
    # By the controller's clock.
    assert submitted_s - 1 < records[-1].started_us / 1e6 <= records[-1].ended_us / 1e6 < time.time()
