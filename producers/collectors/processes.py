"""What runs here. Command lines hold secrets, so they are never read."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from natsort import natsorted

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuProcessReading, ProcessReading
from rackpulse.model.readings import MICRO, MILLI, wire_text
from rackpulse.producers.gpu.nvidia.report import HIDDEN_PROCESSES, Holders
from rackpulse.producers.host.namespaces import is_in_container
from rackpulse.producers.host.users import UserNames
from rackpulse.producers.runtime.guard import Guard, monotonic_us
from rackpulse.producers.runtime.health import Gap
from rackpulse.system.text import to_text

BUSIEST_GROUPS = 10
LARGEST_GROUPS = 3
_KERNEL_THREAD = 0x200000
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_CONFINED = Gap(
    "the host's processes", "absent", "the agent runs in a container", "Share the host's PID namespace."
)


class _Process(NamedTuple):
    pid: int
    name: str
    pgid: int
    flags: int
    cpu_ticks: int
    started_ticks: int
    resident_bytes: int


class ProcessSource:
    def __init__(self, settings: AgentSettings, gpu_holders: Callable[[], Holders]) -> None:
        self._root = settings.root
        self._proc = str(settings.root / "proc")
        self._gpu_holders = gpu_holders
        self._previous: dict[int, _Process] = {}
        self._previous_us: int | None = None
        self._kernel_threads: dict[int, int] = {}
        """Each one's inode under /proc, which a reused pid would not keep. They are most of all processes."""
        self._users = UserNames(settings.root)

    def read(self, guard: Guard) -> Iterator[tuple[Hashable, ProcessReading | GpuProcessReading]]:
        now_us, processes = monotonic_us(), self._walk(guard)
        holders = self._gpu_holders()
        members = defaultdict(list)
        for process in processes.values():
            members[process.pgid].append(process)
        groups = {pgid: self._measure(now_us, pgid, group) for pgid, group in members.items()}
        self._previous, self._previous_us = processes, now_us

        if self._root == Path("/") and is_in_container():
            guard.note(_CONFINED)
        if holders.are_hidden:
            # Not on the gpu source, whose state would then say that cards may be hidden too.
            guard.note(replace(HIDDEN_PROCESSES, state="denied"))
        held = defaultdict(list)
        for holder in holders.processes:
            if owner := processes.get(holder.pid):
                holder = replace(holder, name=owner.name, user=self._user(guard, owner.pid), pgid=owner.pgid)
            yield (holder.uuid, holder.pid, holder.gpu_instance), holder
            if owner:
                held[owner.pgid].append(holder)
        busy = sorted(groups.values(), key=lambda group: group.busy_millicores or 0, reverse=True)
        large = sorted(groups.values(), key=lambda group: group.resident_bytes or 0, reverse=True)
        listed = [
            *(group for group in busy[:BUSIEST_GROUPS] if group.busy_millicores),
            *large[:LARGEST_GROUPS],
        ]
        for pgid in {group.pgid for group in listed} | held.keys():
            group, main = groups[pgid], max(members[pgid], key=lambda process: process.cpu_ticks)
            group.name, group.user = main.name, self._user(guard, main.pid)
            if pgid in held or holders.is_complete:
                group.gpus = wire_text(",".join(natsorted({holder.device or "" for holder in held[pgid]})))
                sizes = [holder.gpu_mem_bytes for holder in held[pgid]]
                group.gpu_mem_bytes = None if None in sizes else sum(filter(None, sizes))
            yield pgid, group

    def _measure(self, now_us: int, pgid: int, members: Sequence[_Process]) -> ProcessReading:
        resident_bytes = sum(process.resident_bytes for process in members)
        group = ProcessReading(now_us, pgid, processes=len(members), resident_bytes=resident_bytes)
        if self._previous_us is not None:
            busy_s = sum(map(self._new_ticks, members)) / _TICKS_PER_S
            group.busy_millicores = round(busy_s * MICRO / (now_us - self._previous_us) * MILLI)
        return group

    def _new_ticks(self, process: _Process) -> int:
        before = self._previous.get(process.pid)
        if before and before.started_ticks == process.started_ticks:
            return max(process.cpu_ticks - before.cpu_ticks, 0)
        # An old process that the last walk could not read has not spent all its time since then.
        is_new = process.started_ticks / _TICKS_PER_S >= (self._previous_us or 0) / MICRO - 1
        return process.cpu_ticks if is_new else 0

    def _walk(self, guard: Guard) -> dict[int, _Process]:
        def listing() -> dict[int, int]:
            with os.scandir(self._proc) as entries:
                return {int(entry.name): entry.inode() for entry in entries if entry.name.isdigit()}

        inodes = guard.attempt("processes", listing) or {}
        self._kernel_threads = {
            pid: inode for pid, inode in self._kernel_threads.items() if inodes.get(pid) == inode
        }
        processes = {}
        for pid in inodes.keys() - self._kernel_threads.keys():
            with suppress(OSError, ValueError, IndexError):  # It has just ended.
                if process := guard.call(f"process {pid}", "the status", self._read_process, pid):
                    if process.flags & _KERNEL_THREAD:
                        self._kernel_threads[pid] = inodes[pid]
                    else:
                        processes[pid] = process
        if not processes:
            guard.note(Gap("processes", "absent", f"{self._proc} lists none"))
        elif 1 not in processes:
            fix = "Run the agent as root, or in the group that /proc's gid option names."
            guard.note(Gap("other users' processes", "denied", f"{self._proc} hides them", fix))
        return processes

    def _read_process(self, pid: int) -> _Process:
        with open(f"{self._proc}/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(4096).rpartition(b") ")
        name, fields = to_text(head.partition(b"(")[2]), tail.split()
        pgid, flags, user, system, started, pages = (int(fields[index]) for index in (2, 6, 11, 12, 19, 21))
        # A group whose leader is outside our namespace reads as 0.
        return _Process(pid, wire_text(name), pgid or pid, flags, user + system, started, pages * _PAGE_BYTES)

    def _user(self, guard: Guard, pid: int) -> str | None:
        with suppress(OSError, ValueError, IndexError):
            status = guard.call(f"process {pid}", "the user", Path(self._proc, str(pid), "status").read_bytes)
            uid = int((status or b"").partition(b"\nUid:")[2].split()[0])
            return self._users.of(guard, uid)
        return None
