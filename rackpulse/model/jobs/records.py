"""What the scheduler says about one run of a job. Under Kubernetes, each of its pods has a record."""

from datetime import timedelta
from typing import Annotated

import msgspec

from rackpulse.model.readings.base import Name, Quantity, Str, TimestampUs

NODE_LIST_BYTES = 32 * 1024
UNFINISHED_STATES = ("RUNNING", "SUSPENDED", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED")
"""The states in which a run that has started keeps its nodes."""
REPEAT_UNFINISHED_S = 3600
"""How often the poller resends the record of an unfinished run, to show that it is still current."""
RECORD_HOLDS = timedelta(seconds=2 * REPEAT_UNFINISHED_S)
"""How long the record of an unfinished run is believed if it is not resent."""
SERVERS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "LeaderWorkerSet", "RayService")
"""The kinds of Kubernetes workload that serve requests, and so may be idle for good reason."""


class JobRecord(msgspec.Struct, omit_defaults=True):
    """One run of a job. Fields are sent and stored by name; None means unknown or unlimited."""

    job_id: Name
    """Slurm's raw job id, which is also the one that nodes see."""
    started_us: TimestampUs
    state: Name
    """Slurm's name of the state, without `by 1234`. `UNKNOWN` if the run's end was not seen."""
    run: Quantity = None
    """How often the job was requeued before."""
    alias: Str = None
    """The id that users see, if it differs from the raw one: `123_4` or `123+1`."""
    name: Str = None
    user: Str = None
    account: Str = None
    partition: Str = None
    submitted_us: TimestampUs | None = None
    ended_us: TimestampUs | None = None
    exit_code: Str = None
    """Status and signal, as `0:9`."""
    nodes: Quantity = None
    node_list: Annotated[str, msgspec.Meta(max_length=NODE_LIST_BYTES)] | None = None
    cores: Quantity = None
    gpus: Quantity = None
    mem_limit_bytes: Quantity = None
    """The total over all nodes, like `cores` and `gpus`."""
    time_limit_s: Quantity = None
    cpu_time_us: Quantity = None
    """The CPU time in Slurm's accounting, known once the run has ended."""
    mem_peak_bytes: Quantity = None
    """The largest step's memory on all nodes together, by Slurm's accounting."""
    suspended_s: Quantity = None
    qos: Str = None
    pod: Str = None
    workload: Str = None
    """The kind of Kubernetes object that the pod belongs to, such as `PyTorchJob`."""


def is_of_kubernetes(job_id: str) -> bool:
    """Whether the id is a Kubernetes job's, which has the form `NAMESPACE/NAME`."""
    return "/" in job_id
