"""Finds pods' cgroups, under both cgroup drivers and versions."""

import re
from collections.abc import Iterator
from pathlib import Path

from rackpulse.producers.jobs.cgroups.files import JobCgroup, subfolders
from rackpulse.producers.runtime.timer import Timer

_SEARCH_EVERY_S = 10
_MAX_DEPTH = 5  # A kubelet in a container, as under kind, has its pods this far down.
_V1_CONTROLLER = "memory"
# The systemd driver writes the UID with underscores. A static pod's has no separators, and so is left out.
_POD = re.compile(r"(?:^|[/-])pod([0-9a-f]{8}(?:[-_][0-9a-f]{4}){3}[-_][0-9a-f]{12})(?:$|/|\.slice)")
_HOLDS_PODS = re.compile(r".*kubepods(-burstable|-besteffort)?(\.slice)?|burstable|besteffort")
_HOLDS_CONTAINERS = "containerd.service"
"""If containerd and the kubelet use different drivers, containers end up here, named after their pods."""


def pod_uid(path: str) -> str | None:
    found = _POD.search(path)
    return found[1].replace("_", "-") if found else None


class PodCgroups:
    def __init__(self, root: Path) -> None:
        self._mount, self._timer = str(root / "sys/fs/cgroup"), Timer(_SEARCH_EVERY_S)
        self._controller, self._parents = "", list[str]()

    def find(self) -> list[JobCgroup] | None:
        """Return None if no kubelet runs here. A pod's cgroup, unlike its containers', outlives restarts."""
        if self._timer.take_turn():
            # On a hybrid host, the controllers are under version 1.
            self._controller = _V1_CONTROLLER if _V1_CONTROLLER in subfolders(self._mount) else ""
            self._parents = list(self._search("", _MAX_DEPTH))
        if not any("kubepods" in parent for parent in self._parents):
            return None
        return [
            JobCgroup(self._mount, self._controller, parent + name, inode, None, None)
            for parent in self._parents
            for name, inode in self._folders_in(parent).items()
            if pod_uid(name)
        ]

    def _search(self, parent: str, depth: int) -> Iterator[str]:
        for name in self._folders_in(parent):
            path = f"{parent}{name}/"
            if name == _HOLDS_CONTAINERS or (_HOLDS_PODS.fullmatch(name) and "kubepods" in path):
                yield path
            if depth > 1 and not pod_uid(name) and name != "user.slice":
                yield from self._search(path, depth - 1)

    def _folders_in(self, parent: str) -> dict[str, int]:
        return subfolders(f"{self._mount}/{self._controller}/{parent}")
