"""One group of events, on every CPU or unit that counts it."""

import errno
import math
import time
from collections import Counter, defaultdict
from pathlib import Path

from rackpulse.producers.collectors.perf import pmus
from rackpulse.producers.collectors.perf.events import GENERIC_PMU, Group
from rackpulse.producers.collectors.perf.kernel import Encoded, Kernel
from rackpulse.producers.collectors.perf.machine import Layout
from rackpulse.producers.collectors.perf.meter import Meter
from rackpulse.producers.collectors.perf.rights import explain_refusal
from rackpulse.producers.runtime.health import Gap, gap_from

_RETRY_S = 60
_GENERIC_TYPE = 0
_NOT_OFFERED = (errno.ENOENT, errno.ENODEV, errno.EINVAL, errno.EOPNOTSUPP, errno.ENOSYS)
_CROWDED_FIX = "If it lasts, look for a profiler that holds them, or set kernel.nmi_watchdog=0."


class Bank:
    def __init__(self, group: Group, layout: Layout, kernel: Kernel, root: Path) -> None:
        self.group = group
        self._root = root
        self.gap: Gap | None = None
        self._layout = layout
        self._kernel = kernel
        self._meters: list[tuple[int, Meter]] = []
        self._open_at_s = -math.inf
        self._increases: dict[int, list[Counter[str] | None]] = {}
        """Those of the last interval, by the CPU on which they were read."""

    def open_if_due(self) -> None:
        """Everywhere or nowhere, so that it holds no descriptors for a sum that cannot be made."""
        if time.monotonic() < self._open_at_s:
            return
        self.close()
        try:
            self.gap = self._open()
        except (OSError, ValueError) as error:
            self.close()
            self.gap = self._explain(error)
        self._open_at_s = time.monotonic() + _RETRY_S if self.gap else math.inf

    def read(self) -> None:
        self._increases = defaultdict(list)
        if not self._meters:
            return
        try:
            for cpu, meter in self._meters:
                self._increases[cpu].append(meter.increases())
        except OSError:
            self._increases, self._open_at_s = {}, -math.inf
            self.gap = Gap(self.group.what, "failed", "counting stopped, as when a CPU goes offline")
            return
        is_whole = not any(None in units for units in self._increases.values())
        why = "something else was using the counters"
        self.gap = None if is_whole else Gap(self.group.what, "failed", why, _CROWDED_FIX)

    def increases(self, cpus: frozenset[int]) -> Counter[str] | None:
        """The sum over these CPUs, or over the units read on them. None unless each has given its part."""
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

    def _open(self) -> Gap | None:
        group, places = self.group, self._places()
        if not places:
            fix = f"Load the kernel module {group.driver}, if the hardware has them." if group.driver else ""
            return Gap(group.what, "absent", "the kernel offers no counters for it", fix)
        if len(places) * len(group.events) > self._kernel.free_descriptors():
            raise OSError(errno.EMFILE, "too few descriptors are left")
        for cpu, events in places:
            self._meters.append((cpu, Meter(self._kernel.open_group(events, cpu), group.events)))
        return None

    def _places(self) -> list[tuple[int, list[Encoded]]]:
        group = self.group
        if group.pmu == GENERIC_PMU:
            events = [Encoded(_GENERIC_TYPE, event.terms["event"]) for event in group.events]
            return [(cpu, events) for cpu in self._layout.cpus]
        places = []
        for pmu in self._layout.pmus_named(group.pmu)[: None if group.is_uncore else 1]:
            events = [pmus.encode(pmu, event.terms) for event in group.events]
            cpus = pmus.reading_cpus(pmu) if group.is_uncore else self._layout.cpus
            places += [(cpu, events) for cpu in cpus]
        return places

    def _explain(self, error: Exception) -> Gap:
        what = self.group.what
        if isinstance(error, PermissionError):
            return explain_refusal(self._root, what)
        if isinstance(error, OSError) and error.errno in _NOT_OFFERED:
            return Gap(what, "absent", "the kernel or the hypervisor does not offer the events")
        return gap_from(error, what)
