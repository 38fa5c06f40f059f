"""Finds Slurm's jobs on this node, from their cgroups and processes, without asking the controller."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rackpulse.model import JobUsageReading
from rackpulse.model.units import MICRO
from rackpulse.producers.host.system import CLOCK_TICKS_PER_S
from rackpulse.producers.jobs.cgroups.files import JobCgroup, number, pids, read, subfolders, walk
from rackpulse.producers.jobs.scheduler import GpuAllocation, JobFacts, Scheduler
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import Timer

_SEARCH_EVERY_S = 5
# Which of these exist depends on Slurm's plugins. The first is removed last, and holds the slurmstepds.
_V1_CONTROLLERS = ("freezer", "cpuacct", "memory", "cpuset")
_V1_TOP = re.compile(r"slurm(_.+)?")
_V1_USER = re.compile(r"uid_(\d{1,10})", re.ASCII)
_V2_TOP = re.compile(r"(.+_)?slurmstepd\.scope")
_JOB = re.compile(r"job_(\d{1,10})|s[0-9A-HJKMNP-TV-Z]{13}", re.ASCII)  # A job id, or a SLUID.
_PROLOG_FOLDER = "run/rackpulse/job-gpus"
_STEPD, _EXTERN = "slurmstepd", "step_extern"
# These steps have all of the job's resources on the node. Others inherit their variables, on any node.
_WHOLE_STEPS = ("step_batch", "step_interactive")
_PROCESSES_PER_STEP = 16
_MAX_COUNT = 2**16
_MAX_ENVIRONMENT_BYTES = 4 * 2**20
_NEEDED_VARIABLES = (
    *("SLURM_JOB_ID", "SLURM_HET_SIZE", "SLURM_JOB_UID", "SLURM_RESTART_COUNT", "SLURM_CPUS_ON_NODE"),
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU", "CUDA_VISIBLE_DEVICES"),
    *("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE"),
)
_VARIABLE = re.compile(rf"\0({'|'.join(_NEEDED_VARIABLES)})=([^\0]{{0,8192}})(?=\0)")
_STEPD_TITLE = re.compile(rf"{_STEPD}: \[(\d{{1,10}})\.", re.ASCII)
_NAME_AND_UID = re.compile(r"Name:\s*(.*)\n(?s:.*?)^Uid:\s+(\d+)", re.ASCII | re.MULTILINE)
_INDEXES = re.compile(r"(\d{1,3}(,\d{1,3})*)?", re.ASCII)


class SlurmScheduler(Scheduler):
    why_absent = CollectionError(
        "jobs",
        "absent",
        "there is no cgroup of Slurm's",
        "If slurmd runs here, set ProctrackType=proctrack/cgroup in slurm.conf.",
    )
    why_gpus_unknown = CollectionError(
        "some jobs' unused GPUs",
        "absent",
        "nothing on the node tells for sure which they are",
        "Add the Prolog in docs/reference/sources.md, and have Slurm name GPUs by UUID.",
    )

    def __init__(self, root: Path) -> None:
        self._root, self._mount = root, str(root / "sys/fs/cgroup")
        self._tops: list[tuple[str, str]] = []  # The controller and path of each slurmd's top cgroup.
        self._search_timer = Timer(_SEARCH_EVERY_S)

    def find_jobs(self) -> list[JobCgroup] | None:
        if self._search_timer.take_turn():
            self._tops = self._v1_tops() or [("", path) for path in self._v2_tops()]
        return [cgroup for top in self._tops for cgroup in self._jobs_in(*top)] if self._tops else None

    def facts_of(self, cgroup: JobCgroup) -> JobFacts:
        return SlurmJobFacts(cgroup, self._root)

    def _jobs_in(self, controller: str, top: str) -> Iterator[JobCgroup]:
        base = f"{self._mount}/{controller}"
        parents: dict[str, int | None] = {top: None}
        if controller:
            users = filter(None, map(_V1_USER.fullmatch, subfolders(f"{base}/{top}")))
            parents = {f"{top}/{user[0]}": int(user[1]) for user in users}
        for parent, uid in parents.items():
            for name, inode in subfolders(f"{base}/{parent}").items():
                if job := _JOB.fullmatch(name):
                    yield JobCgroup(self._mount, controller, f"{parent}/{name}", inode, job[1], uid)

    def _v1_tops(self) -> list[tuple[str, str]]:
        for controller in _V1_CONTROLLERS:
            if names := list(filter(_V1_TOP.fullmatch, subfolders(f"{self._mount}/{controller}"))):
                return [(controller, name) for name in names]
        return []

    def _v2_tops(self, parent: str = "") -> Iterator[str]:
        """Search every top folder and nested slice, since Slurm's `CgroupSlice` may name any of them."""
        for name in subfolders(f"{self._mount}/{parent}"):
            if _V2_TOP.fullmatch(name):
                yield parent + name
            elif (not parent or name.endswith(".slice")) and not name.startswith(("user.", "kubepods")):
                yield from self._v2_tops(f"{parent}{name}/")


class SlurmJobFacts(JobFacts):
    """Learns a job's facts from its processes. Any of these reads may hang, and the user can forge them."""

    why_unnamed = CollectionError(
        "some jobs",
        "denied",
        "no slurmstepd's title gives their id",
        "Let the agent see root's processes, or set CgroupJobIdPaths=yes in cgroup.conf.",
    )

    def __init__(self, cgroup: JobCgroup, root: Path) -> None:
        self._folder, self._root, self._proc = cgroup.folder, root, f"{root}/proc"
        self.job_id, self.uid = cgroup.job_id, cgroup.uid
        self._finished_steps: set[str] = set()
        self._asked_for_memory = self._has_extern_step = False

    def update(self) -> None:
        # The reverse order puts the batch and interactive steps before the numbered ones.
        steps = sorted((name for name in subfolders(self._folder) if name.startswith("step_")), reverse=True)
        self._has_extern_step |= _EXTERN in steps
        self.job_id = self.job_id or next(self._ids_in_titles(steps), None)
        if not self.job_id:
            return
        # The newline shows that the Prolog has written the whole line.
        if (line := read(f"{self._root}/{_PROLOG_FOLDER}/{self.job_id}")).endswith("\n"):
            indexes, _, visible = line[:-1].partition(" ")
            self._add_gpus(indexes, visible, is_complete=True)
        self._finished_steps.intersection_update(steps)
        for step in steps:
            if not self.are_final and step != _EXTERN and step not in self._finished_steps:
                self._read_step(step)

    def age_us(self) -> int:
        """In the extern step only slurmstepd counts: other processes may have been adopted at any age."""
        uptime_s = float(read(f"{self._proc}/uptime").partition(" ")[0] or 0)
        earliest_s = uptime_s
        for cgroup in walk(self._folder):
            for pid in pids(cgroup):
                head, _, tail = read(f"{self._proc}/{pid}/stat").rpartition(") ")
                start_ticks = number("".join(tail.split()[19:20]))
                if start_ticks is not None and (f"/{_EXTERN}" not in cgroup or head.endswith(_STEPD)):
                    # The kernel rounds the start down, which would make the process older than it is.
                    earliest_s = min(earliest_s, (start_ticks + 1) / CLOCK_TICKS_PER_S)
        return round((uptime_s - earliest_s) * MICRO)

    def is_memory_reserved(self, limit_bytes: int, node_bytes: int) -> bool:
        """A job that asks for no memory is limited to `RealMemory`, which is all or most of the node's."""
        return limit_bytes <= (node_bytes - 2**20 if self._asked_for_memory else node_bytes // 2)

    def explain_missing(self, reading: JobUsageReading, has_cpuset: bool) -> Iterator[CollectionError]:
        if not has_cpuset:
            what, why = "cores, except on a job's first node", "jobs are not confined to their cores"
            fix = "Set TaskPlugin=task/cgroup in slurm.conf and ConstrainCores=yes in cgroup.conf."
            yield CollectionError(what, "absent", why, fix)
        if reading.busy_us is None or reading.mem_used_bytes is None:
            fix = "Set JobAcctGatherType=jobacct_gather/cgroup in slurm.conf."
            yield CollectionError("jobs' CPU time or memory", "absent", "Slurm makes no cgroup for it", fix)
        if not self._has_extern_step:
            what, why = "jobs with no running step on this node", "they have no cgroup then"
            yield CollectionError(what, "absent", why, "Set PrologFlags=Contain in slurm.conf.")

    def _ids_in_titles(self, steps: list[str]) -> Iterator[str]:
        for pid in (pid for step in steps for pid in pids(f"{self._folder}/{step}/slurm")):
            if title := _STEPD_TITLE.match(read(f"{self._proc}/{pid}/cmdline", 64)):
                yield title[1]

    def _read_step(self, step: str) -> None:
        cgroups = (one for one in walk(f"{self._folder}/{step}") if not one.endswith("/slurm"))
        for pid in islice((pid for cgroup in cgroups for pid in pids(cgroup)), _PROCESSES_PER_STEP):
            status = _NAME_AND_UID.match(read(f"{self._proc}/{pid}/status"))
            if not status or status[1] == _STEPD:  # A task is still a slurmstepd between its fork and exec.
                continue
            if self.uid is None:
                self.uid = int(status[2]) or None  # Root may only be a helper of one of Slurm's plugins.
            if variables := self._read_environment(pid):
                self._use_environment(variables, is_whole_step=step in _WHOLE_STEPS)
                # Each task may have been bound to only some of the step's GPUs.
                step_gpus = number(variables.get("SLURM_GPUS_ON_NODE", "")) or 0
                if self.uid is not None and (self.gpus.is_complete or len(self.gpus.indexes) >= step_gpus):
                    self._finished_steps.add(step)
                    self.are_final = step in _WHOLE_STEPS
                    return

    def _read_environment(self, pid: int) -> dict[str, str] | None:
        """Return the variables that we need, if Slurm set them for this job."""
        text = read(f"{self._proc}/{pid}/environ", _MAX_ENVIRONMENT_BYTES)
        variables = dict(_VARIABLE.findall(f"\0{text}"))
        # The parts of a heterogeneous job may carry their leader's id.
        is_ours = variables.get("SLURM_JOB_ID") == self.job_id or "SLURM_HET_SIZE" in variables
        return variables if is_ours and len(text.encode()) < _MAX_ENVIRONMENT_BYTES else None

    def _use_environment(self, variables: dict[str, str], *, is_whole_step: bool) -> None:
        self.has_started = True
        if self.uid is None and variables.get("SLURM_JOB_UID") == "0":
            self.uid = 0
        if self.run is None:
            self.run = _small_count(variables.get("SLURM_RESTART_COUNT", "0"))
        if is_whole_step:
            self.cores = _small_count(variables.get("SLURM_CPUS_ON_NODE", "")) or None
        self._asked_for_memory |= any(
            number(value) for name, value in variables.items() if name.startswith("SLURM_MEM_PER_")
        )
        indexes = variables.get("SLURM_JOB_GPUS" if is_whole_step else "SLURM_STEP_GPUS", "")
        self._add_gpus(indexes, variables.get("CUDA_VISIBLE_DEVICES", ""), is_complete=is_whole_step)
        if "SLURM_SHARDS_ON_NODE" in variables:
            self.gpus = self.gpus._replace(is_shared=True)

    def _add_gpus(self, indexes: str, visible: str, *, is_complete: bool) -> None:
        """The numbers in `CUDA_VISIBLE_DEVICES` start at 0 in each job, so only its UUIDs are of use."""
        known = self.gpus
        if known.is_complete or not _INDEXES.fullmatch(indexes):
            return
        numbers = frozenset(int(index) for index in indexes.split(",") if index)
        names = visible.split(",") if visible.count(",") + 1 == len(numbers) else []
        uuids = frozenset(name for name in names if name.startswith(("GPU-", "MIG-")))
        if not is_complete:
            numbers, uuids = numbers | known.indexes, uuids | known.uuids
        self.gpus = GpuAllocation(numbers, uuids, is_complete, known.is_shared)


def _small_count(text: str) -> int | None:
    count = number(text)
    return count if count is not None and count <= _MAX_COUNT else None
