"""What a job could do better. Each finding gives its evidence and a change to make."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from rackpulse.analysis.jobs.advice import Advice, Adviser, cores, gpus, kubernetes, measured_gpus, requests
from rackpulse.analysis.jobs.metrics import logged_pct
from rackpulse.analysis.jobs.runs import ENDED
from rackpulse.config.jobs import JobThresholds
from rackpulse.model import Alert
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import slurm_duration

CHECK_OTHER_TASKS = " Check the array's other tasks first: its id alone gives advice that suits them all."
FATAL_KINDS = ("out_of_memory", "out_of_time")
"""The findings that tell of a kill. They hold even for a job too short or too poorly measured to judge."""


class JobFinding(NamedTuple):
    kind: str
    title: str
    evidence: str
    change: str
    alert: Alert | None = None
    """The alert that the finding is based on, if any."""
    options: tuple[str, ...] = ()
    """The sbatch options that make the change, or the paths and values in a pod's `resources`."""


class Verdict(NamedTuple):
    findings: list[JobFinding]
    not_judged: str | None = None
    """Why the job was not judged, or None if it was."""
    unchecked: tuple[str, ...] = ()
    """What a judged job was not checked for, and why."""
    is_partial: bool = False
    """Whether its use of cores or GPUs is among the things not checked."""

    @property
    def alerted(self) -> list[JobFinding]:
        return [finding for finding in self.findings if finding.alert]

    @property
    def from_summary(self) -> list[JobFinding]:
        """The findings that come from the job's summary rather than from an alert."""
        return [finding for finding in self.findings if not finding.alert]


def judge(job: Row, limits: JobThresholds) -> Verdict:
    """Find what a run could do better.

    `job` is its summary, with `per_node`, `per_gpu` and `node_wide` decoded. Where known, it also has the
    largest requests that its partition grants: `partition_most_mem_bytes` on one node, and
    `partition_longest_s`.
    """
    reason = _why_not_judged(job, limits)
    if not reason and job["measured_pct"] < limits.least_measured_pct:
        job = {**job, "per_node": []}  # Slurm's accounting gives only totals.
    if not reason and (logged_pct(job) or job["measured_pct"]) < limits.least_measured_pct:
        job = {**job, "per_gpu": []}
    for_pods = kubernetes.ADVISERS if is_of_kubernetes(job["job_id"]) else {}
    findings = [
        _finding(job, kind, advice)
        for kind, (_, usual) in _ADVISERS.items()
        if (kind in FATAL_KINDS or not reason)
        and (adviser := for_pods.get(kind, usual))
        and (advice := adviser(job, limits))
    ]
    if reason:
        return Verdict(findings, reason)
    use = tuple(_unchecked_use(job))
    return Verdict(findings, None, (*use, *_unchecked_requests(job)), bool(use))


def _finding(job: Row, kind: str, advice: Advice) -> JobFinding:
    may_starve_other_tasks = advice.options and kind not in FATAL_KINDS and "_" in (job["alias"] or "")
    change = advice.change + (CHECK_OTHER_TASKS if may_starve_other_tasks else "")
    return JobFinding(kind, TITLES[kind], advice.evidence, change, options=advice.options)


def _why_not_judged(job: Row, limits: JobThresholds) -> str | None:
    if job["elapsed_s"] < limits.least_runtime_s:
        least = slurm_duration(limits.least_runtime_s)
        return f"it is too short: it has run {slurm_duration(job['elapsed_s'])}, and findings need {least}"
    if job["basis"] is None and 0 < logged_pct(job) < limits.least_measured_pct:
        return f"it was not measured enough: the GPU log covers only {math.floor(logged_pct(job))}% of it"
    if job["basis"] is None and not logged_pct(job):
        return "it was not measured: no node has samples of it, and the scheduler gave no CPU time"
    if job["basis"] == "samples" and job["measured_pct"] < limits.least_measured_pct:
        share = f"{math.floor(job['measured_pct'])}%"
        return f"it was not measured enough: samples cover only {share} of its nodes' time"
    if job["cpu_efficiency_pct"] is None and job["busy_cores"] is None and job["gpu_efficiency_pct"] is None:
        why = job["missing"].get("cpu_efficiency_pct") if job["basis"] == "accounting" else None
        return f"it was not measured: {why or 'neither its CPU time nor its GPUs could be read'}"
    return None


def _unchecked_use(job: Row) -> Iterator[str]:
    if job["cpu_efficiency_pct"] is None:
        yield "cores: their reservation or use is unknown"
    if job["gpus"] is None:
        what = "GPUs and low CPU use" if cores.may_feed_gpus(job) else "GPUs"
        yield f"{what}: its reservation of GPUs is unknown"
    elif (unmeasured := job["gpus"] - len(measured_gpus(job))) > 0:
        is_log_short = job.get("logged_gpu_hours") and not job["per_gpu"]
        why = f"{unmeasured} of its {job['gpus']} were not measured"
        yield f"GPUs: {'the GPU log covers too little of the run' if is_log_short else why}"


def _unchecked_requests(job: Row) -> Iterator[str]:
    if job["state"] == ENDED and not job["oom_kills"]:
        yield "how it ended: only the poller learns of a crash, or of a kill for memory in its last second"
    if not requests.ran_out_of_memory(job) and (reason := requests.why_memory_is_unchecked(job)):
        yield f"the memory request: {reason}"
    may_ask_less_time = job["state"] != "TIMEOUT" and not is_of_kubernetes(job["job_id"])
    if may_ask_less_time and (reason := requests.why_time_is_unchecked(job)):
        yield f"the time request: {reason}"


def _metadata_storm(job: Row, limits: JobThresholds, *, is_shared: bool) -> Advice | None:
    if (job["max_mds"] or 0) <= limits.metadata_ops_per_s or is_shared != ("max_mds" in job["node_wide"]):
        return None
    doubt = " Other jobs shared a node, so the calls may be theirs." if is_shared else ""
    return Advice(
        f"A node made {job['max_mds']:,.0f} Lustre metadata calls a second at the peak.{doubt}",
        "Pack small files into a few large ones (tar, HDF5), or copy them to the node's $TMPDIR first.",
    )


_ADVISERS: dict[str, tuple[str, Adviser]] = {
    "out_of_memory": ("Out of memory", requests.out_of_memory),
    "out_of_time": ("Out of time", requests.out_of_time),
    "idle_gpus": ("Idle GPUs", gpus.idle),
    "low_gpu_use": ("Low GPU use", gpus.low_use),
    "unused_node": ("Unused node", cores.unused_node),
    "serial_code": ("Serial code on many cores", cores.serial_code),
    "low_cpu_use": ("Low CPU use", cores.low_use),
    "node_imbalance": ("Uneven nodes", cores.imbalance),
    "gpu_imbalance": ("Uneven GPUs", gpus.imbalance),
    "memory_over_requested": ("Memory over-requested", requests.memory),
    "time_over_requested": ("Time over-requested", requests.time),
    "metadata_storm": ("Metadata storm", partial(_metadata_storm, is_shared=False)),
    "shared_metadata_storm": ("Metadata storm on a shared node", partial(_metadata_storm, is_shared=True)),
}
"""Each kind of finding, with its title and the function that looks for it."""
TITLES = {kind: title for kind, (title, _) in _ADVISERS.items()}
