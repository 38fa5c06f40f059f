"""Counts one group of events on every CPU or uncore unit that has it."""

import errno
import math
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from rackpulse.producers.collectors.perf.encodings import GENERIC_PMU, TSC_TICKS, EventGroup, PerfEvent
from rackpulse.producers.collectors.perf.kernel import EventConfig, Kernel, OpenGroup, RawCounts
from rackpulse.producers.collectors.perf.machine import Topology, encode
from rackpulse.producers.host.sysfs import parse_ranges, read_text
from rackpulse.producers.runtime.health import CollectionError, explain_error

RETRY_S = 60
_MIN_COVERAGE = 0.05  # A group that ran for a smaller share of an interval is not scaled up to all of it.
_MIN_CLOCK_RATIO = 0.9  # NTP may slew the monotonic clock by a twelfth, but not the counters' clock.
_GENERIC_TYPE = 0
_NOT_OFFERED = (errno.ENOENT, errno.ENODEV, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_BUSY_FIX = "If it lasts, look for a profiler that holds them, or set kernel.nmi_watchdog=0."


class GroupMeter:
    """Turns the raw counts of the group on one CPU or unit into increases of the reading's fields."""

    def __init__(self, group: OpenGroup, events: list[PerfEvent]) -> None:
        self._group = group
        self._events = events
        self._last: tuple[RawCounts, int] | None = None

    def increases(self) -> Counter[str] | None:
        """Return the increases since the last call, or None if the group hardly ran."""
        asked_ns = time.monotonic_ns()
        now = self._group.read()
        last, self._last = self._last, (now, time.monotonic_ns())
        if last is None:
            return Counter()
        before, answered_ns = last
        enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
        if enabled_ns <= _MIN_CLOCK_RATIO * (asked_ns - answered_ns):
            raise OSError(errno.ENODEV, "it stopped for good when its CPU went offline")
        return _scale(self._events, before, now) if running_ns >= _MIN_COVERAGE * enabled_ns else None

    def close(self) -> None:
        self._group.close()


def _scale(events: list[PerfEvent], before: RawCounts, now: RawCounts) -> Counter[str] | None:
    """Scale the counts up to what they would be if the group had run for the whole interval."""
    enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
    fields: Counter[str] = Counter()
    for event, first, last in zip(events, before.values, now.values, strict=True):
        growth = (last - first) % 2**64
        if growth >= 2**63:  # The count fell, so something has written to the register.
            return None
        for field, weight in event.adds.items():
            fields[field] += weight * growth * enabled_ns // running_ns
    if TSC_TICKS in fields:
        if not (ticks := fields.pop(TSC_TICKS)):
            return None
        fields["unhalted_ns"] = fields["unhalted_ns"] * enabled_ns // ticks
    return fields


class CountedGroup:
    """A group with a meter on each CPU or unit. If it cannot be opened, `error` says why until a retry."""

    def __init__(self, group: EventGroup, topology: Topology, kernel: Kernel, root: Path) -> None:
        self.group = group
        self._root = root
        self.error: CollectionError | None = None
        self._topology = topology
        self._kernel = kernel
        self._meters: list[tuple[int, GroupMeter]] = []
        self._open_at_s = -math.inf
        # The last interval's increases, by the CPU on which they were read.
        self._increases: dict[int, list[Counter[str] | None]] = {}

    def open_if_due(self) -> None:
        """Open the group everywhere or nowhere, since a partial sum is of no use."""
        if time.monotonic() < self._open_at_s:
            return
        self.close()
        try:
            self.error = self._open()
        except (OSError, ValueError) as error:
            self.close()
            self.error = self._explain(error)
        self._open_at_s = time.monotonic() + RETRY_S if self.error else math.inf

    def read(self) -> None:
        self._increases = defaultdict(list)
        if not self._meters:
            return
        try:
            for cpu, meter in self._meters:
                self._increases[cpu].append(meter.increases())
        except OSError:
            self._increases, self._open_at_s = {}, -math.inf
            why = "counting stopped, as when a CPU goes offline"
            self.error = CollectionError(self.group.what, "failed", why)
            return
        is_whole = not any(None in units for units in self._increases.values())
        why = "something else was using the counters"
        self.error = None if is_whole else CollectionError(self.group.what, "failed", why, _BUSY_FIX)

    def increases(self, cpus: frozenset[int]) -> Counter[str] | None:
        """Sum over these CPUs, or the uncore units read on them. Return None if any part is missing."""
        counted = cpus & self._increases.keys()
        if not counted or (counted != cpus and not self.group.is_uncore):
            return None
        total: Counter[str] = Counter()
        for cpu in counted:
            for part in self._increases[cpu]:
                if part is None:
                    return None
                total.update(part)
        return total

    def close(self) -> None:
        while self._meters:
            self._meters.pop()[1].close()

    def _open(self) -> CollectionError | None:
        group, targets = self.group, self._events_by_cpu()
        if not targets:
            fix = f"Load the kernel module {group.driver}, if the hardware has them." if group.driver else ""
            return CollectionError(group.what, "absent", "the kernel offers no counters for it", fix)
        if len(targets) * len(group.events) > self._kernel.free_descriptors():
            raise OSError(errno.EMFILE, "too few descriptors are left")
        for cpu, events in targets:
            self._meters.append((cpu, GroupMeter(self._kernel.open_group(events, cpu), group.events)))
        return None

    def _events_by_cpu(self) -> list[tuple[int, list[EventConfig]]]:
        group = self.group
        if group.pmu == GENERIC_PMU:
            events = [EventConfig(_GENERIC_TYPE, event.terms["event"]) for event in group.events]
            return [(cpu, events) for cpu in self._topology.cpus]
        targets = []
        for pmu in self._topology.pmus_named(group.pmu)[: None if group.is_uncore else 1]:
            events = [encode(pmu, event.terms) for event in group.events]
            # An uncore PMU is read on one CPU of each socket or die, which its cpumask names.
            cpus = parse_ranges(read_text(pmu / "cpumask")) if group.is_uncore else self._topology.cpus
            targets += [(cpu, events) for cpu in cpus]
        return targets

    def _explain(self, error: Exception) -> CollectionError:
        what = self.group.what
        if isinstance(error, PermissionError):
            return _explain_refusal(self._root, what)
        if isinstance(error, OSError) and error.errno in _NOT_OFFERED:
            return CollectionError(what, "absent", "the kernel or the hypervisor does not offer the events")
        return explain_error(error, what)


def _explain_refusal(root: Path, what: str) -> CollectionError:
    why, setting, level = "the agent may not read hardware counters", "kernel.perf_event_paranoid", 1
    with suppress(OSError, ValueError):
        level = int(read_text(root / "proc/sys/kernel/perf_event_paranoid"))
    if level > 2:  # Debian's and Ubuntu's kernels then refuse every caller that lacks CAP_SYS_ADMIN.
        why += f" at {setting}={level}, where CAP_PERFMON may not be enough"
        fix = f"Set {setting}=2 and give the agent CAP_PERFMON; or keep the level and give it CAP_SYS_ADMIN."
    elif level <= 0:
        why += f", although {setting}={level} allows it"
        fix = "Look for a denial by SELinux or AppArmor."
    else:
        fix = f"Give the agent CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8), or set {setting}=0."
    return CollectionError(what, "denied", why, f"{fix} In a container, seccomp must allow perf_event_open.")
