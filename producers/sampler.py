"""Reads all of a node's sources into one sample."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Self

from rackpulse.model import Sample
from rackpulse.model.settings import Settings
from rackpulse.producers.cpu import CpuSource
from rackpulse.producers.gpu import GpuSource
from rackpulse.producers.guard import GuardedSource, R
from rackpulse.producers.netdev import NetdevSource
from rackpulse.producers.rdma import RdmaSource
from rackpulse.system.errors import RackpulseError

_BOOT_ID = "proc/sys/kernel/random/boot_id"


class Sampler:
    def __init__(self, settings: Settings) -> None:
        root, interval_s = settings.root, settings.interval
        if not (root / "proc").is_dir() and not (root / "sys").is_dir():
            raise RackpulseError(f"the root {root} holds neither a proc nor a sys folder")
        self._settings = settings
        self._boot_id = _read_boot_id(root)
        self._cpu = GuardedSource("CPU", CpuSource(root), interval_s)
        self._rdma = GuardedSource("RDMA", RdmaSource(root), interval_s)
        self._netdev = GuardedSource("network", NetdevSource(root), interval_s)
        self._gpu = GpuSource(interval_s)
        # The sources' own, so that no slow disk under the spool can keep them waiting for a thread.
        self._waiters = ThreadPoolExecutor(thread_name_prefix="collect")

    async def __aenter__(self) -> Self:
        await self._gpu.warm_up()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._gpu.close()
        self._waiters.shutdown()

    async def sample(self, ts_us: int) -> Sample:
        cpu, rdma, netdev, gpu = await asyncio.gather(
            self._collect(self._cpu),
            self._collect(self._rdma),
            self._collect(self._netdev),
            self._gpu.collect(),
        )
        return Sample(
            node=self._settings.node,
            ts_us=ts_us,
            tick_ms=self._settings.tick_ms,
            boot_id=self._boot_id,
            cpu=cpu,
            gpu=gpu,
            nic=rdma + netdev,
        )

    def _collect(self, source: GuardedSource[R]) -> asyncio.Future[list[R]]:
        return asyncio.get_running_loop().run_in_executor(self._waiters, source.collect)


def _read_boot_id(root: Path) -> str:
    """A tree without one is timed by this machine's clock, so it goes by this machine's boot."""
    for path in (root / _BOOT_ID, Path("/", _BOOT_ID)):
        with suppress(OSError):
            return path.read_text(errors="replace").strip()[:64]
    return ""
