"""The node's busiest and largest process groups, and those on GPUs. It never reads command lines."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from heapq import nlargest
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from natsort import natsorted

from rackpulse.config.agent import AgentSettings
from rackpulse.model import GpuProcessReading, ProcessReading, Sample
from rackpulse.model.readings.base import wire_text
from rackpulse.model.units import MICRO, MILLI
from rackpulse.producers.gpu.backend import GpuBackend, GpuDependentCollector, GpuProcesses
from rackpulse.producers.host.sysfs import sum_counts
from rackpulse.producers.host.system import CLOCK_TICKS_PER_S, UserNames, is_in_container
from rackpulse.producers.runtime.guard import Guard, Readings
from rackpulse.producers.runtime.timer import monotonic_us
from rackpulse.system.text import to_text

BUSIEST_GROUPS = 10
LARGEST_GROUPS = 3
_KERNEL_THREAD = 0x200000
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_NodeProcesses = tuple[list[ProcessReading], list[GpuProcessReading]]


class _Process(NamedTuple):
    pid: int
    name: str
    pgid: int
    flags: int
    cpu_ticks: int
    started_ticks: int
    resident_bytes: int


class ProcessCollector(GpuDependentCollector[_NodeProcesses]):
    name = "process"

    def __init__(self, settings: AgentSettings, gpus: GpuBackend) -> None:
        super().__init__(settings, gpus)
        self._proc = str(settings.root / "proc")
        self._previous: dict[int, _Process] = {}
        self._previous_us: int | None = None
        # Most processes are kernel threads, which are read only once. A reused pid gets a new inode in /proc.
        self._kernel_threads: dict[int, int] = {}
        self._users = UserNames(settings.root)

    def read(self, guard: Guard) -> Readings[_NodeProcesses]:
        now_us, processes, on_gpus = monotonic_us(), self._walk(guard), self.gpus.processes
        members = defaultdict(list)
        for process in processes.values():
            members[process.pgid].append(process)
        groups = {pgid: self._measure(now_us, pgid, group) for pgid, group in members.items()}
        self._previous, self._previous_us = processes, now_us
        self._report_hidden(guard, processes, on_gpus)
        gpu_readings = [self._named(guard, one, processes.get(one.pid)) for one in on_gpus.readings]
        on_gpus_by_group = defaultdict(list)
        for reading in gpu_readings:
            if reading.pgid is not None:
                on_gpus_by_group[reading.pgid].append(reading)
        listed = _top_groups(groups.values()) | on_gpus_by_group.keys()
        for pgid in listed:
            group, main = groups[pgid], max(members[pgid], key=lambda process: process.cpu_ticks)
            group.name, group.user = main.name, self._user(guard, main.pid)
            if (held := on_gpus_by_group[pgid]) or on_gpus.is_complete:
                group.gpus = wire_text(",".join(natsorted({reading.device or "" for reading in held})))
                group.gpu_mem_bytes = sum_counts([reading.gpu_mem_bytes for reading in held])
        if listed or gpu_readings:
            yield "processes", ([groups[pgid] for pgid in listed], gpu_readings)

    def add(self, sample: Sample, readings: list[_NodeProcesses]) -> None:
        if readings:
            sample.process, sample.gpu_process = readings[0]

    def _report_hidden(self, guard: Guard, processes: dict[int, _Process], on_gpus: GpuProcesses) -> None:
        if not processes:
            guard.report("processes", "absent", f"{self._proc} lists none")
        elif 1 not in processes:
            fix = "Run the agent as root, or in the group that /proc's gid option names."
            guard.report("other users' processes", "denied", f"{self._proc} hides them", fix)
        if self.settings.root == Path("/") and is_in_container():
            fix = "Share the host's PID namespace."
            guard.report("the host's processes", "absent", "the agent runs in a container", fix)
        if on_gpus.why_hidden:
            # The gpu collector reports it as absent, since "denied" there would mean that GPUs are hidden.
            guard.errors.append(replace(on_gpus.why_hidden, state="denied"))

    def _named(self, guard: Guard, on_gpu: GpuProcessReading, process: _Process | None) -> GpuProcessReading:
        if not process:
            return on_gpu
        return replace(on_gpu, name=process.name, user=self._user(guard, process.pid), pgid=process.pgid)

    def _measure(self, now_us: int, pgid: int, members: Sequence[_Process]) -> ProcessReading:
        resident_bytes = sum(process.resident_bytes for process in members)
        group = ProcessReading(now_us, pgid, processes=len(members), resident_bytes=resident_bytes)
        if self._previous_us is not None:
            busy_s = sum(map(self._new_ticks, members)) / CLOCK_TICKS_PER_S
            group.busy_millicores = round(busy_s * MICRO / (now_us - self._previous_us) * MILLI)
        return group

    def _new_ticks(self, process: _Process) -> int:
        before = self._previous.get(process.pid)
        if before and before.started_ticks == process.started_ticks:
            return max(process.cpu_ticks - before.cpu_ticks, 0)
        # An old process that the last walk missed did not use all of its CPU time since that walk.
        is_new = process.started_ticks / CLOCK_TICKS_PER_S >= (self._previous_us or 0) / MICRO - 1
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
            with suppress(OSError, ValueError, IndexError):  # The process has just ended.
                if process := guard.call(f"process {pid}", "the status", self._read_process, pid):
                    if process.flags & _KERNEL_THREAD:
                        self._kernel_threads[pid] = inodes[pid]
                    else:
                        processes[pid] = process
        return processes

    def _read_process(self, pid: int) -> _Process:
        with open(f"{self._proc}/{pid}/stat", "rb", buffering=0) as file:
            head, _, tail = file.read(4096).rpartition(b") ")
        name, fields = to_text(head.partition(b"(")[2]), tail.split()
        pgid, flags, user, system, started, pages = (int(fields[index]) for index in (2, 6, 11, 12, 19, 21))
        # The kernel gives 0 for a group whose leader is outside our PID namespace.
        return _Process(pid, wire_text(name), pgid or pid, flags, user + system, started, pages * _PAGE_BYTES)

    def _user(self, guard: Guard, pid: int) -> str | None:
        with suppress(OSError, ValueError, IndexError):
            status = guard.call(f"process {pid}", "the user", Path(self._proc, str(pid), "status").read_bytes)
            uid = int((status or b"").partition(b"\nUid:")[2].split()[0])
            return self._users.of(guard, uid)
        return None


def _top_groups(groups: Collection[ProcessReading]) -> set[int]:
    busiest = nlargest(BUSIEST_GROUPS, groups, key=lambda group: group.busy_millicores or 0)
    largest = nlargest(LARGEST_GROUPS, groups, key=lambda group: group.resident_bytes or 0)
    return {group.pgid for group in busiest if group.busy_millicores} | {group.pgid for group in largest}
