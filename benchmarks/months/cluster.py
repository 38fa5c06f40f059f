"""A few nodes whose every sum is known."""

from collections.abc import Iterator

from rackpulse.model import (
    CpuReading,
    DiskReading,
    Event,
    GpuReading,
    JobRecord,
    JobUsageReading,
    LogLine,
    NicReading,
    Sample,
)
from rackpulse.model.units import MICRO

HOUR_S, DAY_S = 3600, 86_400
NODES, TICK_S, JOB_S = 4, 60, 6 * HOUR_S
BUSY_CORES, POWER_W, SENT_BYTES_PER_S = 3, 400, 10**9


def samples(start_s: int, since_s: int, until_s: int) -> Iterator[Sample]:
    """The last two count from the first."""
    for second in range(since_s, until_s, TICK_S):
        yield from (_sample(start_s, second, number) for number in range(NODES))


def _sample(start_s: int, second: int, number: int) -> Sample:
    ts_us, clock_us = (start_s + second) * MICRO, second * MICRO
    job, age_s = divmod(second, JOB_S)
    job_id, job_us = str(job + 1), age_s * BUSY_CORES * MICRO
    gpu = GpuReading(clock_us, f"GPU-{number}", "0", job_id, util_pct=90, energy_mj=second * POWER_W * 1000)
    sample = Sample(
        node=f"n{number}",
        ts_us=ts_us,
        tick_ms=TICK_S * 1000,
        slow_tick_ms=TICK_S * 1000,
        boot_id="boot",
        spool_id="spool",
        sequence=second // TICK_S,
        origin="simulated",
        cpu=[CpuReading(clock_us, cores=8, busy_us=clock_us * BUSY_CORES, jobs=1, reserved_cores=4)],
        gpu=[gpu],
        nic=[NicReading(clock_us, "rdma", "mlx5_0", 1, state="ACTIVE", tx_bytes=second * SENT_BYTES_PER_S)],
        disk=[DiskReading(clock_us, "sda", written_bytes=second)],
        job_usage=[JobUsageReading(clock_us, job_id, job, age_s * 1000, cores=4, gpus=1, busy_us=job_us)],
        logs=[LogLine(ts_us, "agent", f"second {second}")],
    )
    if number == 0 and age_s == 0:
        sample.events = [Event(ts_us, "xid", f"Xid 13 in job {job_id}", code=13, device="0")]
        sample.job_records = [JobRecord(job_id, ts_us, "RUNNING")]
        if job:
            sample.job_records.append(JobRecord(str(job), ts_us - JOB_S * MICRO, "COMPLETED", ended_us=ts_us))
    return sample
