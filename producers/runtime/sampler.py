"""Reads all of a node's sources into one sample."""

import asyncio
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from msgspec.structs import asdict, replace

from rackpulse.config.agent import SOURCE_NAMES, AgentSettings
from rackpulse.model import Event, Inventory, JobRecord, LogLine, Sample, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.messages import MAX_MESSAGE_BYTES
from rackpulse.model.xid_lines import short_pci_address
from rackpulse.producers.collectors.inventory import changes
from rackpulse.producers.collectors.perf.source import PerfSource
from rackpulse.producers.gpu.nvidia.kernel_log import KernelLog
from rackpulse.producers.gpu.nvidia.source import GpuSource
from rackpulse.producers.jobs.source import Census, JobSource
from rackpulse.producers.runtime.guard import GuardedSource, Round, monotonic_us
from rackpulse.producers.runtime.health import FAULTS, Gap, Health
from rackpulse.producers.runtime.logs import OwnLog
from rackpulse.producers.runtime.outbox import Outbox
from rackpulse.producers.runtime.sources import scheduled_sources
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings, log
from rackpulse.system.text import file_text
from rackpulse.system.waiting import wait_for_event

_BOOT_ID = "proc/sys/kernel/random/boot_id"
_FIELDS = {family.reading: family.name for family in FAMILIES}
_EAGER_TICKS = 2
"""Slow sources are read on each of the first ticks, so that their rates are known soon."""
_IN_TURN_S = 0.05
"""For so long, or a twentieth of the interval, sources wait for each other. Then the rest get threads."""
_INVENTORY_EVERY_S = 3600
_NO_POLLER = Gap(
    "jobs' names, limits and final states", "off", "this agent does not ask Slurm", "Give one agent --slurm."
)
_MAX_WAITING_RECORDS = 100_000


class Sampler:
    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        """Given the spool's folder, the GPU source obeys `rackpulse pause`."""
        root = settings.root
        if not (root / "proc").is_dir() and not (root / "sys").is_dir():
            raise RackpulseError(f"the root {root} holds neither a proc nor a sys folder")
        self._settings = settings
        self._boot_id = _read_boot_id(root)
        self._gpu = GpuSource(settings, spool_folder)
        self._kernel_log = KernelLog(root)
        self._jobs = JobSource(settings, self._boot_id)
        self._perf = PerfSource(settings, self._jobs.exclusive_cpus)
        self._sources = scheduled_sources(settings, self._gpu, self._jobs, self._perf)
        self._own_log = OwnLog()
        self._events: Outbox[Event] = Outbox("events")
        self._logs: Outbox[LogLine] = Outbox("log lines")
        self._records: Outbox[JobRecord] = Outbox("job records", _MAX_WAITING_RECORDS)
        self._tick_count = self._slow_tick = 0
        self._users_wait = False
        self._inventory: Inventory | None = None
        self._inventory_due_s = 0.0
        self._states: dict[str, str] = {}
        self._warnings = Warnings()
        # The sources' own, so that no slow disk under the spool can keep them waiting for a thread.
        self._waiters = ThreadPoolExecutor(len(SOURCE_NAMES), thread_name_prefix="collect")

    async def __aenter__(self) -> Self:
        log.addHandler(self._own_log)
        if self._is_on("gpu"):
            await self._gpu.warm_up()
        return self

    async def __aexit__(self, *_: object) -> None:
        log.removeHandler(self._own_log)
        await self._gpu.close()
        self._kernel_log.close()
        self._waiters.shutdown()
        self._jobs.close()
        self._perf.close()

    @property
    def health(self) -> dict[str, Health]:
        """Each source that has something to say yet."""
        known = {name: scheduled.source.health for name, scheduled in self._sources.items()}
        known |= {"gpu": self._gpu.health, "kernel_log": self._kernel_log.health}
        if not self._settings.log_files:
            known["log_files"] = Health(
                [Gap("logs", "off", "the settings name no file", "Add it to log_files.")]
            )
        if not self._settings.slurm:
            known["slurm"] = Health([_NO_POLLER])
        elif polled := known.get("slurm"):
            polled.has_values |= not polled.gaps  # A poll without news is a good one too.
        for name in self._settings.exclude_sources:
            known[name] = Health(
                [Gap("everything", "off", "the settings exclude it", "See exclude_sources.")]
            )
        return {name: health for name in SOURCE_NAMES if (health := known.get(name))}

    async def sample(self, ts_us: int) -> Sample:
        settings = self._settings
        slow_tick = ts_us // (settings.slow_tick_ms * 1000)
        is_slow = slow_tick != self._slow_tick or self._tick_count < _EAGER_TICKS
        self._slow_tick, self._tick_count = slow_tick, self._tick_count + 1
        sample = Sample(
            node=settings.node,
            ts_us=ts_us,
            tick_ms=settings.tick_ms,
            slow_tick_ms=settings.slow_tick_ms,
            boot_id=self._boot_id,
        )
        began_us = monotonic_us()
        census = self._file(sample, await self._collect(is_slow))
        self._jobs.mark(sample, census, began_us, self._gpu.inventory, self._gpu.holders)
        self._report_health(sample, is_slow)
        events, lines, sample.events, sample.logs = sample.events, sample.logs, [], []
        records, sample.job_records = sample.job_records, []
        room_bytes = MAX_MESSAGE_BYTES - _fit_to_wire(sample)
        sample.events = self._events.pass_through(map(self._with_card, events), room_bytes // 2)
        sample.logs = self._logs.pass_through(lines + self._own_log.take(), room_bytes // 4)
        sample.job_records = self._records.pass_through(records, room_bytes // 8)
        return sample

    async def _collect(self, is_slow: bool) -> list[Any]:
        deadline_s = time.monotonic() + 0.8 * self._settings.interval

        async def read(*, needs_gpus: bool, is_due: bool) -> list[Any]:
            group = [one for one in self._sources.values() if one.needs_gpus == needs_gpus]
            due = [one.source for one in group if is_due or not one.is_slow]
            late = await self._read(due, deadline_s) if due else {}
            return [item for one in group for item in late.get(one.source) or one.source.harvest(0)]

        async def read_gpus_and_then_their_users() -> list[Any]:
            from_nvml = await self._gpu.collect(is_slow) if self._is_on("gpu") else []
            # Read second and sent first, so that an Xid's log line reaches the processor before NVML's word.
            logged = self._kernel_log.read() if self._is_on("kernel_log") else []
            # They wait for a late survey, but not past the next slow tick.
            is_wanted, is_overdue = is_slow or self._users_wait, is_slow and self._users_wait
            self._users_wait = is_wanted and self._gpu.awaits_survey
            is_due = is_overdue or (is_wanted and not self._users_wait)
            return logged + from_nvml + await read(needs_gpus=True, is_due=is_due)

        first, second = await asyncio.gather(
            read(needs_gpus=False, is_due=is_slow), read_gpus_and_then_their_users()
        )
        return first + second

    async def _read(
        self, sources: list[GuardedSource[Any]], deadline_s: float
    ) -> dict[GuardedSource[Any], list[Any]]:
        """Gives the harvest of those that had to be waited for. The others still have theirs."""
        loop, done = asyncio.get_running_loop(), asyncio.Event()

        def on_done() -> None:
            with suppress(RuntimeError):  # A read may come back after the loop has closed.
                loop.call_soon_threadsafe(done.set)

        in_turn = Round(sources, on_done)
        await wait_for_event(done, min(_IN_TURN_S, self._settings.interval / 20))
        in_turn.spread()
        wait_s = deadline_s - time.monotonic()
        waits = {
            source: loop.run_in_executor(self._waiters, source.harvest, wait_s)
            for source in sources
            if source.is_reading
        }
        return {source: await wait for source, wait in waits.items()}

    def _file(self, sample: Sample, items: Iterable[Any]) -> Census | None:
        """The jobs are handed back, since they bear on the other readings."""
        census = None
        for item in items:
            match item:
                case Event():
                    sample.events.append(item)
                case list():
                    sample.logs += item
                case Inventory():
                    self._take_inventory(sample, item)
                case Census():
                    census = item
                case JobRecord():
                    sample.job_records.append(item)
                case _:
                    getattr(sample, _FIELDS[type(item)]).append(item)
        return census

    def _take_inventory(self, sample: Sample, inventory: Inventory) -> None:
        if inventory != self._inventory or time.monotonic() >= self._inventory_due_s:
            sample.events += changes(self._inventory or inventory, inventory, sample.ts_us)
            sample.inventory = self._inventory = inventory
            self._inventory_due_s = time.monotonic() + _INVENTORY_EVERY_S

    def _with_card(self, event: Event) -> Event:
        for card in self._gpu.inventory.gpus:
            if card.pci and short_pci_address(card.pci) == event.pci:
                return replace(event, device=card.device, uuid=card.uuid)
        return event

    def _report_health(self, sample: Sample, is_slow: bool) -> None:
        for name, health in self.health.items():
            if is_slow or health.state != self._states.get(name):
                sample.source.append(health.as_reading(name, monotonic_us()))
                self._states[name] = health.state
            for gap in health.gaps:
                if gap.state in FAULTS:
                    self._warnings.warn((name, gap.device), f"The {name} source lacks {gap}")

    def _is_on(self, source: str) -> bool:
        return source not in self._settings.exclude_sources


def _read_boot_id(root: Path) -> str:
    """A tree without one is timed by this machine's clock, so it goes by this machine's boot."""
    for path in (root / _BOOT_ID, Path("/", _BOOT_ID)):
        with suppress(OSError):
            return file_text(path).strip()[:64]
    return ""


def _fit_to_wire(sample: Sample) -> int:
    """Give its size. A garbled number of over 64 bits becomes one that processors count as invalid."""
    try:
        return len(encode(sample))
    except OverflowError:
        for reading in (one for family in FAMILIES for one in getattr(sample, family.name)):
            for name, value in asdict(reading).items():
                if isinstance(value, int) and not -(2**63) <= value < 2**64:
                    setattr(reading, name, 2**64 - 1)
        return len(encode(sample))
