"""What stays the same while a job is on the node. Each is unknown until the job's set-up has made it true."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from rackpulse.producers.jobs.cgroups.files import number, pids, read, subfolders, walk
from rackpulse.producers.jobs.cgroups.tasks import Processes
from rackpulse.producers.jobs.slurm.grant import Grant
from rackpulse.producers.jobs.slurm.layout import Place

PROLOG_FOLDER = "run/rackpulse/job-gpus"

_EXTERN = "step_extern"
_WHOLE_STEPS = ("step_batch", "step_interactive")
"""They have all that the job has here. Other steps inherit their variables, even on other nodes."""
_PROCESSES_PER_STEP = 16
_MAX_COUNT = 2**16


class Facts:
    def __init__(self, place: Place, root: Path) -> None:
        self._place, self._root = place, root
        self._processes = Processes(f"{root}/proc")
        self._finished_steps: set[str] = set()
        self.job_id = place.job_id
        self.uid = place.uid
        self.run: int | None = None
        self.cores: int | None = None
        """By the job's own word."""
        self.asked_for_memory = False
        self.grant = Grant()
        self.has_environment = False
        self.has_extern_step = False
        self.are_final = False

    def age_us(self) -> int:
        members: list[int] = []
        guests: list[int] = []
        for cgroup in walk(self._place.folder):
            (guests if f"/{_EXTERN}" in cgroup else members).extend(pids(cgroup))
        return self._processes.greatest_age_us(members, guests)

    def learn(self) -> None:
        names = subfolders(self._place.folder)
        steps = sorted(
            (name for name in names if name.startswith("step_")), reverse=True
        )  # Whole ones first.
        self.has_extern_step |= _EXTERN in steps
        self.job_id = self.job_id or next(self._titled_ids(steps), None)
        if not self.job_id:
            return
        # The line's end shows that the Prolog has written it all.
        if (line := read(f"{self._root}/{PROLOG_FOLDER}/{self.job_id}")).endswith("\n"):
            indexes, _, visible = line[:-1].partition(" ")
            self.grant = self.grant.joined(Grant.parse(indexes, visible, is_complete=True))
        self._finished_steps.intersection_update(steps)
        for step in steps:
            if not self.are_final and step != _EXTERN and step not in self._finished_steps:
                self._learn_from_step(step, self.job_id)

    def _titled_ids(self, steps: list[str]) -> Iterator[str]:
        for step in steps:
            yield from filter(None, map(self._processes.job_id, pids(f"{self._place.folder}/{step}/slurm")))

    def _learn_from_step(self, step: str, job_id: str) -> None:
        cgroups = (one for one in walk(f"{self._place.folder}/{step}") if not one.endswith("/slurm"))
        for pid in islice((pid for cgroup in cgroups for pid in pids(cgroup)), _PROCESSES_PER_STEP):
            if (uid := self._processes.task_uid(pid)) is None:
                continue
            if self.uid is None and uid != 0:  # Slurm's plugins run helpers as root.
                self.uid = uid
            if variables := self._processes.environment(pid, job_id):
                if self.uid is None and variables.get("SLURM_JOB_UID") == "0":
                    self.uid = 0
                self._take(variables, is_whole=step in _WHOLE_STEPS)
                # Each task may have been bound to only some of the step's GPUs.
                step_gpus = number(variables.get("SLURM_GPUS_ON_NODE", "")) or 0
                if self.uid is not None and (self.grant.is_complete or len(self.grant.indexes) >= step_gpus):
                    self._finished_steps.add(step)
                    self.are_final = step in _WHOLE_STEPS
                    return

    def _take(self, variables: dict[str, str], *, is_whole: bool) -> None:
        self.has_environment = True
        if self.run is None:
            self.run = _count(variables.get("SLURM_RESTART_COUNT", "0"))
        if is_whole:
            self.cores = _count(variables.get("SLURM_CPUS_ON_NODE", "")) or None
        self.asked_for_memory |= any(
            number(value) for name, value in variables.items() if name.startswith("SLURM_MEM_PER_")
        )
        indexes = variables.get("SLURM_JOB_GPUS" if is_whole else "SLURM_STEP_GPUS", "")
        grant = Grant.parse(indexes, variables.get("CUDA_VISIBLE_DEVICES", ""), is_complete=is_whole)
        is_shared = self.grant.is_shared or "SLURM_SHARDS_ON_NODE" in variables
        self.grant = self.grant.joined(grant)._replace(is_shared=is_shared)


def _count(text: str) -> int | None:
    count = number(text)
    return count if count is not None and count <= _MAX_COUNT else None
