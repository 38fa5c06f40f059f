"""Makes a record of each pod when it starts and ends. The processors merge a job's pods into its runs."""

import math
from collections.abc import Collection, Iterable

from msgspec.structs import replace

from rackpulse.model import JobRecord
from rackpulse.model.jobs.records import REPEAT_UNFINISHED_S
from rackpulse.model.readings.base import wire_text
from rackpulse.model.timestamps import microseconds, wall_clock_us
from rackpulse.model.units import MILLI
from rackpulse.producers.jobs.kubernetes import workloads
from rackpulse.producers.jobs.kubernetes.objects import Pod, Termination
from rackpulse.producers.runtime.timer import Timer

RUNNING = "RUNNING"
_SIGNALLED = 128  # A container's exit status is this plus the signal that ended it.


class PodRecords:
    def __init__(self, user_label: str | None) -> None:
        self._user_label, self._repeat_timer = user_label, Timer(REPEAT_UNFINISHED_S)
        self._sent: dict[str, JobRecord] = {}  # By UID.
        self._missing: set[str] = set()

    def changes(self, changed: Iterable[Pod], present: Collection[str]) -> list[JobRecord]:
        """Return the records to send. `present` has the UIDs of the pods that exist."""
        records = []
        if self._repeat_timer.take_turn():
            records += [one for one in self._sent.values() if one.state == RUNNING]
        for pod in filter(workloads.is_job, changed):
            sent, record = self._sent.get(pod.metadata.uid), record_of(pod, self._user_label)
            # How a pod has ended does not change when it is deleted later.
            if record and record != sent and (not sent or sent.state == RUNNING):
                self._sent[pod.metadata.uid] = record
                records.append(record)
        # A change is noted a moment before its pod is listed, so a pod must be missing twice.
        missing = self._sent.keys() - {*present}
        for uid in missing & self._missing:
            if (last := self._sent.pop(uid)).state == RUNNING:
                records.append(replace(last, state="UNKNOWN"))
        self._missing = missing & self._sent.keys()
        return records


def record_of(pod: Pod, user_label: str | None = None) -> JobRecord | None:
    """Return None until the kubelet has accepted the pod."""
    if not pod.status.start_time:
        return None
    workload, created_at = workloads.workload_of(pod), pod.metadata.creation_timestamp
    record = JobRecord(
        workload.job_id,
        microseconds(pod.status.start_time),
        RUNNING,
        name=workload.name,
        user=workloads.user_of(pod, user_label),
        account=wire_text(pod.metadata.namespace),
        partition=workloads.queue_of(pod),
        submitted_us=microseconds(created_at) if created_at else None,
        nodes=1,
        node_list=wire_text(pod.spec.node_name),
        cores=math.ceil(workloads.requested(pod, "cpu", MILLI) / MILLI) or None,
        gpus=None if pod.spec.resource_claims else workloads.requested_gpus(pod),
        mem_limit_bytes=workloads.requested(pod, "memory") or None,
        time_limit_s=pod.spec.active_deadline_seconds,
        qos=pod.status.qos_class,
        pod=wire_text(pod.metadata.name),
        workload=workload.kind,
    )
    if not pod.has_ended:
        return record
    statuses = (*pod.status.container_statuses, *pod.status.init_container_statuses)
    ends = [one.state.terminated for one in statuses if one.state.terminated]
    status = next((end.exit_code for end in ends if end.exit_code), 0) if pod.status.phase == "Failed" else 0
    exit_code = f"0:{status - _SIGNALLED}" if _SIGNALLED < status < _SIGNALLED + 65 else f"{status}:0"
    return replace(
        record,
        state=_outcome(pod, ends),
        ended_us=max(_ended_us(pod, ends), record.started_us),
        exit_code=exit_code if ends else None,
    )


def _outcome(pod: Pod, ends: Collection[Termination]) -> str:
    """Return the state that Slurm would give, so that views and reports need know only one set."""
    if pod.status.phase == "Failed" and any(end.reason == "OOMKilled" for end in ends):
        return "OUT_OF_MEMORY"
    if pod.status.reason == "DeadlineExceeded":
        return "TIMEOUT"
    conditions = {one.type for one in pod.status.conditions if one.status == "True"}
    if "DisruptionTarget" in conditions or pod.status.reason in ("Evicted", "Preempting"):
        return "PREEMPTED"
    if pod.metadata.deletion_timestamp:  # A program that is told to stop may well exit with 0.
        return "CANCELLED"
    return "COMPLETED" if pod.status.phase == "Succeeded" else "FAILED"


def _ended_us(pod: Pod, ends: Iterable[Termination]) -> int:
    """A pod that was refused or evicted may have no container that ended."""
    finished = [end.finished_at for end in ends if end.finished_at]
    changed = [one.last_transition_time for one in pod.status.conditions if one.last_transition_time]
    return microseconds(max(times)) if (times := finished or changed) else wall_clock_us()
