"""The resources that a job has reserved and used on one node."""

from typing import Annotated

from rackpulse.model.metrics import Gauge, Key, Rate, Text
from rackpulse.model.readings.base import Int, Name, Reading, Str, cpu_time, errors, seconds, size
from rackpulse.model.units import MILLI

JOB_ID = Key("Slurm's raw id of the job, or `NAMESPACE/NAME` under Kubernetes")
CGROUP_ID = Key("Identifies this allocation of the job on the node; a requeue gets a new one")
RUN = Key("How often the job was requeued before; NULL if the node cannot tell", names_device=False)


class JobUsageReading(Reading):
    job_id: Annotated[Name, JOB_ID]
    cgroup_id: Annotated[int, CGROUP_ID]
    age_ms: Annotated[
        int,
        Gauge("Time since the job began on the node", unit="s", column="age_s", per=MILLI, valid=(0, 10**11)),
    ]
    run: Annotated[Int, RUN] = None
    user: Annotated[Str, Text("The name, or else the uid, of its user")] = None
    cores: Annotated[
        Int, Gauge("Logical CPUs that it has reserved, rounded up", unit="cores", valid=(1, 2**16))
    ] = None
    gpus: Annotated[
        Int, Gauge("GPUs that it has reserved; each MIG instance counts as one", valid=(0, 1024))
    ] = None
    busy_us: Annotated[
        Int,
        cpu_time(
            "busy_s",
            "Its CPU time in user, nice and system modes",
            rate=Rate("busy_cores", "Cores that it kept busy", "cores"),
        ),
    ] = None
    user_us: Annotated[Int, cpu_time("user_s", "Its CPU time in user mode")] = None
    cpu_time_us: Annotated[Int, seconds("All its CPU time on the node so far", column="cpu_time_s")] = None
    mem_used_bytes: Annotated[Int, size("Its memory, without page cache")] = None
    mem_with_cache_bytes: Annotated[Int, size("Its memory, with page cache")] = None
    mem_peak_bytes: Annotated[Int, size("The kernel's peak so far, with page cache")] = None
    mem_limit_bytes: Annotated[Int, size("Its memory limit, or its pods' request; NULL without one")] = None
    oom_kills: Annotated[Int, errors("Its processes that the kernel killed for lack of memory")] = None
    requested_millicores: Annotated[
        Int,
        Gauge(
            "The CPUs that its pods request",
            unit="cores",
            column="requested_cores",
            per=MILLI,
            valid=(0, 2**26),
        ),
    ] = None
    workload: Annotated[Str, Text("Its kind of Kubernetes object, such as `Job` or `Deployment`")] = None
