"""Hand-made jobs, and the shortest real path from them to their summaries."""

from msgspec.structs import replace

from rackpulse.analysis.queries import select
from rackpulse.model import JobRecord, JobUsageReading
from rackpulse.processors.rollups.job_summaries import JobSummaries
from tests.support.samples import at, ingest, sample, views_for

MIB, GIB = 2**20, 2**30


def clock_us(second):
    return round((1000 + second) * 1e6)


def epoch_us(second):
    return round(at(second).timestamp() * 1e6)


def usage(second, job_id="7", *, began=0, busy=1.0, cgroup_id=1, **fields):
    """A job that has kept `busy` cores busy since it began."""
    age_s = second - began
    cpu_us = None if busy is None else round(age_s * busy * 1e6)
    counters = dict.fromkeys(["busy_us", "user_us", "cpu_time_us"], cpu_us)
    return JobUsageReading(
        clock_us(second),
        job_id,
        cgroup_id,
        round(age_s * 1000),
        **{"cores": 4, "gpus": 0} | counters | fields,
    )


def with_jobs(second, *jobs, node="n1", tick_s=1, cpu=None, **readings):
    """A sample of a Slurm node."""
    listed = {"cores": 8, "jobs": len(jobs), "reserved_cores": sum(job.cores or 0 for job in jobs)}
    ticks = {"tick_ms": tick_s * 1000, "slow_tick_ms": tick_s * 1000, "spool_id": ""}
    return sample(second, node, cpu=listed | (cpu or {}), job_usage=list(jobs), **ticks | readings)


def told(second, job_id="7", state="RUNNING", *, began=0, ended=None, origin="measured", **fields):
    """The poller's sample with one record."""
    record = JobRecord(job_id, epoch_us(began), state, ended_us=ended and epoch_us(ended), **fields)
    return replace(sample(second, "head", spool_id="", origin=origin), job_records=[record])


def summarise(store, *messages, now_s):
    if messages:
        ingest(store, *messages)
    JobSummaries(store).catch_up(now=at(now_s))


def rows(store, text):
    with views_for(store, text) as connection:
        return select(connection, text)
