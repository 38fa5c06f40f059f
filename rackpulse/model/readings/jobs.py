"""A job's share of one node."""

from typing import Annotated

from rackpulse.model.metrics import Counter, Gauge, Key, Rate, Text
from rackpulse.model.readings.base import MICRO, MILLI, Int, Name, Reading, Str, errors

JOB_ID = Key("Slurm's raw id of the job")
CGROUP_ID = Key("Tells this stay of the job on the node from its others, as after a requeue")
RUN = Key("How often the job was requeued before; NULL if the node cannot tell", names_device=False)


class JobUsageReading(Reading):
    job_id: Annotated[Name, JOB_ID]
    cgroup_id: Annotated[int, CGROUP_ID]
    age_ms: Annotated[
        int,
        Gauge("Time since the job began on the node", unit="s", column="age_s", per=MILLI, valid=(0, 10**11)),
    ]
    run: Annotated[Int, RUN] = None
    user: Annotated[Str, Text("Its user's name, or else number")] = None
    cores: Annotated[Int, Gauge("Logical CPUs that it has reserved", unit="cores", valid=(1, 2**16))] = None
    gpus: Annotated[
        Int, Gauge("GPUs that it has reserved; each MIG instance counts as one", valid=(0, 1024))
    ] = None
    busy_us: Annotated[
        Int,
        Counter(
            "Its CPU time in user, nice and system modes",
            unit="s",
            column="busy_s",
            per=MICRO,
            rate=Rate("busy_cores", "Cores that it kept busy", "cores"),
        ),
    ] = None
    user_us: Annotated[Int, Counter("Its CPU time in user mode", unit="s", column="user_s", per=MICRO)] = None
    cpu_time_us: Annotated[
        Int, Gauge("All its CPU time on the node so far", unit="s", column="cpu_time_s", per=MICRO)
    ] = None
    mem_used_bytes: Annotated[Int, Gauge("Its memory, without page cache", unit="B")] = None
    mem_with_cache_bytes: Annotated[Int, Gauge("Its memory, with page cache", unit="B")] = None
    mem_peak_bytes: Annotated[Int, Gauge("The kernel's peak so far, with page cache", unit="B")] = None
    mem_limit_bytes: Annotated[Int, Gauge("Its memory limit; NULL without one", unit="B")] = None
    oom_kills: Annotated[Int, errors("Its processes that the kernel killed for lack of memory")] = None
