"""What a job's processes tell. Any of these reads may hang, and all that they give is the user's to forge."""

import os
import re
from collections.abc import Iterable

from rackpulse.model.readings import MICRO
from rackpulse.producers.jobs.cgroups.files import LIMIT_BYTES, number, read

_STEPD = "slurmstepd"
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_NEEDED = (
    *("SLURM_JOB_ID", "SLURM_HET_SIZE", "SLURM_JOB_UID", "SLURM_RESTART_COUNT", "SLURM_CPUS_ON_NODE"),
    *("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"),
    *("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE", "SLURM_SHARDS_ON_NODE"),
    "CUDA_VISIBLE_DEVICES",
)
_VARIABLE = re.compile(rf"\0({'|'.join(_NEEDED)})=([^\0]{{0,8192}})(?=\0)")
_TITLE = re.compile(rf"{_STEPD}: \[(\d{{1,10}})\.", re.ASCII)
_STATUS = re.compile(r"Name:\s*(.*)\n(?s:.*?)^Uid:\s+(\d+)", re.ASCII | re.MULTILINE)


class Processes:
    def __init__(self, proc: str) -> None:
        self._proc = proc

    def job_id(self, stepd_pid: int) -> str | None:
        title = _TITLE.match(read(f"{self._proc}/{stepd_pid}/cmdline", 64))
        return title[1] if title else None

    def task_uid(self, pid: int) -> int | None:
        """None for a slurmstepd, which a task still is between its fork and its exec."""
        status = _STATUS.match(read(f"{self._proc}/{pid}/status"))
        return int(status[2]) if status and status[1] != _STEPD else None

    def environment(self, pid: int, job_id: str) -> dict[str, str] | None:
        """The few variables that we need, if Slurm set them for this job."""
        text = read(f"{self._proc}/{pid}/environ")
        variables = dict(_VARIABLE.findall(f"\0{text}"))
        # The parts of a heterogeneous job may go by their leader's id.
        is_ours = variables.get("SLURM_JOB_ID") == job_id or "SLURM_HET_SIZE" in variables
        return variables if is_ours and len(text.encode()) < LIMIT_BYTES else None

    def greatest_age_us(self, pids: Iterable[int], guests: Iterable[int]) -> int:
        """Of the guests only a slurmstepd counts: another may have been adopted when it was old already."""
        uptime_s = float(read(f"{self._proc}/uptime").partition(" ")[0] or 0)
        starts_s = [self._start_s(pid, "") for pid in pids] + [self._start_s(pid, _STEPD) for pid in guests]
        return max(round((uptime_s - min(filter(None, starts_s), default=uptime_s)) * MICRO), 0)

    def cgroup_names(self, pid: int) -> list[str]:
        return re.split("[/\n]", read(f"{self._proc}/{pid}/cgroup"))

    def _start_s(self, pid: int, name: str) -> float | None:
        head, _, tail = read(f"{self._proc}/{pid}/stat").rpartition(") ")
        ticks = number("".join(tail.split()[19:20]))
        # The kernel rounds down, which would make the process older than it is.
        return (ticks + 1) / _TICKS_PER_S if ticks is not None and head.endswith(name) else None
