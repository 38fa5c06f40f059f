"""The sources that run in threads, and how often each is read."""

from typing import Any, NamedTuple

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.collectors import inference
from rackpulse.producers.collectors.cpu import CpuSource
from rackpulse.producers.collectors.disks import DiskSource, FilesystemSource
from rackpulse.producers.collectors.inventory import IMEX_TIMEOUT_S, InventorySource
from rackpulse.producers.collectors.log_files import LogFileSource
from rackpulse.producers.collectors.lustre import LustreSource
from rackpulse.producers.collectors.netdev import NetdevSource
from rackpulse.producers.collectors.perf.source import PerfSource
from rackpulse.producers.collectors.processes import ProcessSource
from rackpulse.producers.collectors.rdma.source import RdmaSource
from rackpulse.producers.collectors.sensors import BMC_TIMEOUT_S, BmcSource, SensorSource
from rackpulse.producers.gpu.nvidia.source import GpuSource
from rackpulse.producers.jobs.slurm import controller as slurm
from rackpulse.producers.jobs.source import JobSource
from rackpulse.producers.runtime.guard import GuardedSource, Source


class Scheduled(NamedTuple):
    source: GuardedSource[Any]
    is_slow: bool = False
    needs_gpus: bool = False


def scheduled_sources(
    settings: AgentSettings, gpu: GpuSource, jobs: JobSource, perf: PerfSource
) -> dict[str, Scheduled]:
    def every_tick(source: Source[Any]) -> Scheduled:
        return Scheduled(GuardedSource(source, settings.interval))

    def slow(source: Source[Any], timeout_s: float = 0, *, needs_gpus: bool = False) -> Scheduled:
        """`timeout_s` is the longest of the source's own, which should strike before the guard does."""
        return Scheduled(GuardedSource(source, settings.slow_tick_ms / 1000, timeout_s + 2), True, needs_gpus)

    sources = {
        "cpu": every_tick(CpuSource(settings)),
        "netdev": every_tick(NetdevSource(settings)),
        "job": every_tick(jobs),
        "rdma": every_tick(RdmaSource(settings)),  # Last of these, since it waits for firmware.
        "perf": slow(perf),
        "lustre": slow(LustreSource(settings)),
        "disk": slow(DiskSource(settings)),
        "filesystem": slow(FilesystemSource(settings)),
        "sensor": slow(SensorSource(settings)),
        "bmc": slow(BmcSource(settings), BMC_TIMEOUT_S),
        "inference": slow(inference.InferenceSource(settings), inference.TIMEOUT_S),
        "process": slow(ProcessSource(settings, lambda: gpu.holders), needs_gpus=True),
        "inventory": slow(InventorySource(settings, lambda: gpu.inventory), IMEX_TIMEOUT_S, needs_gpus=True),
    }
    if settings.log_files:
        sources["log_files"] = every_tick(LogFileSource(settings))
    if settings.slurm:
        sources["slurm"] = slow(slurm.SlurmPoller(settings), slurm.TIMEOUT_S)
    return {name: source for name, source in sources.items() if name not in settings.exclude_sources}
