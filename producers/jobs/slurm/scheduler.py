"""Finds Slurm's jobs on this node in its cgroups, without asking the controller."""

import re
from collections.abc import Iterator
from pathlib import Path

from rackpulse.producers.jobs.cgroups.files import JobCgroup, subfolders
from rackpulse.producers.jobs.slurm.facts import SlurmJobFacts
from rackpulse.producers.runtime.health import CollectionError
from rackpulse.producers.runtime.timer import Timer

_SEARCH_EVERY_S = 5
# Which of these exist depends on Slurm's plugins. The first is removed last, and holds the slurmstepds.
_V1_CONTROLLERS = ("freezer", "cpuacct", "memory", "cpuset")
_V1_TOP = re.compile(r"slurm(_.+)?")
_V1_USER = re.compile(r"uid_(\d{1,10})", re.ASCII)
_V2_TOP = re.compile(r"(.+_)?slurmstepd\.scope")
_JOB = re.compile(r"job_(\d{1,10})|s[0-9A-HJKMNP-TV-Z]{13}", re.ASCII)  # A job id, or a SLUID.


class SlurmScheduler:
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

    def facts_of(self, cgroup: JobCgroup) -> SlurmJobFacts:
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
