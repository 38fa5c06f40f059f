"""Where Slurm keeps its jobs' cgroups."""

import math
import re
import time
from collections.abc import Iterator
from typing import NamedTuple

from rackpulse.producers.jobs.cgroups.files import subfolders

_SEARCH_EVERY_S = 5
_V1_CONTROLLERS = ("freezer", "cpuacct", "memory", "cpuset")
"""Which exist depends on Slurm's plugins. The first outlasts the others, and has the slurmstepds."""
_V1_TOP = re.compile(r"slurm(_.+)?")
_V1_USER = re.compile(r"uid_(\d{1,10})", re.ASCII)
_V2_TOP = re.compile(r"(.+_)?slurmstepd\.scope")
_JOB = re.compile(r"job_(\d{1,10})|s[0-9A-HJKMNP-TV-Z]{13}", re.ASCII)


class Place(NamedTuple):
    """A job's cgroup."""

    mount: str
    controller: str
    """In version 1, the one that lists its processes. Empty in version 2."""
    path: str
    inode: int
    job_id: str | None
    """A SLUID does not tell it."""
    uid: int | None

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def folder(self) -> str:
        return self.under(self.controller)

    def under(self, controller: str) -> str:
        return f"{self.mount}/{controller}/{self.path}" if controller else f"{self.mount}/{self.path}"


class Layout:
    def __init__(self, mount: str) -> None:
        self._mount = mount
        self._tops: list[tuple[str, str]] = []
        """The controller and path of each slurmd's cgroup, which it makes as it starts."""
        self._search_at_s = -math.inf

    def places(self) -> list[Place] | None:
        """None without Slurm."""
        if time.monotonic() >= self._search_at_s:
            self._tops = self._v1_tops() or [("", path) for path in self._v2_tops()]
            self._search_at_s = time.monotonic() + _SEARCH_EVERY_S
        return [place for top in self._tops for place in self._places_in(*top)] if self._tops else None

    def _places_in(self, controller: str, top: str) -> Iterator[Place]:
        base = f"{self._mount}/{controller}"
        parents: dict[str, int | None] = {top: None}
        if controller:
            users = filter(None, map(_V1_USER.fullmatch, subfolders(f"{base}/{top}")))
            parents = {f"{top}/{user[0]}": int(user[1]) for user in users}
        for parent, uid in parents.items():
            for name, inode in subfolders(f"{base}/{parent}").items():
                if job := _JOB.fullmatch(name):
                    yield Place(self._mount, controller, f"{parent}/{name}", inode, job[1], uid)

    def _v1_tops(self) -> list[tuple[str, str]]:
        for controller in _V1_CONTROLLERS:
            if names := list(filter(_V1_TOP.fullmatch, subfolders(f"{self._mount}/{controller}"))):
                return [(controller, name) for name in names]
        return []

    def _v2_tops(self, parent: str = "") -> Iterator[str]:
        """`CgroupSlice` may name any folder at the top, or a slice within slices."""
        for name in subfolders(f"{self._mount}/{parent}"):
            if _V2_TOP.fullmatch(name):
                yield parent + name
            elif (not parent or name.endswith(".slice")) and not name.startswith(("user.", "kubepods")):
                yield from self._v2_tops(f"{parent}{name}/")
