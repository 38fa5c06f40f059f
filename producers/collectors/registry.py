"""The list of all collectors. docs/how-to/add-a-collector.md shows how to add one."""

from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.collectors import cpu, disks, inference, lustre, netdev, processes, sensors
from rackpulse.producers.collectors.inventory import InventoryCollector
from rackpulse.producers.collectors.kernel_log import KernelLogCollector
from rackpulse.producers.collectors.log_files import LogFileCollector
from rackpulse.producers.collectors.perf.collector import PerfCollector
from rackpulse.producers.collectors.rdma.collector import RdmaCollector
from rackpulse.producers.gpu.backend import GpuBackend
from rackpulse.producers.gpu.vendors import AllVendors
from rackpulse.producers.jobs.collector import JobCollector
from rackpulse.producers.jobs.scheduler import Scheduler
from rackpulse.producers.jobs.slurm.controller import SqueueCollector
from rackpulse.producers.jobs.slurm.nodes import SinfoCollector
from rackpulse.producers.jobs.slurm.scheduler import SlurmScheduler
from rackpulse.producers.runtime.collector import Collector
from rackpulse.system.errors import RackpulseError


def create_collectors(settings: AgentSettings, spool_folder: Path | None = None) -> list[Collector]:
    """Create every collector, and check that `exclude_sources` names only these.

    Their order matters: they add to the sample in turn, so each can complete the readings of earlier ones.
    """
    gpus = AllVendors(settings, spool_folder)
    scheduler, scheduler_collectors = _scheduler(settings, gpus, spool_folder)
    jobs = JobCollector(settings, scheduler, gpus)
    collectors: list[Collector] = [
        cpu.CpuCollector(settings),
        gpus,
        RdmaCollector(settings),
        netdev.NetdevCollector(settings),
        jobs,
        PerfCollector(settings, jobs.exclusive_cpus),
        lustre.LustreCollector(settings),
        KernelLogCollector(settings.root, gpus, settings.kernel_log_words),
        disks.DiskCollector(settings),
        disks.FilesystemCollector(settings),
        sensors.SensorCollector(settings),
        sensors.BmcCollector(settings),
        processes.ProcessCollector(settings, gpus),
        inference.InferenceCollector(settings),
        LogFileCollector(settings),
        InventoryCollector(settings, gpus),
        SqueueCollector(settings),
        SinfoCollector(settings),
        *scheduler_collectors,
    ]
    names = [collector.name for collector in collectors]
    if unknown := [name for name in settings.exclude_sources if name not in names]:
        known = ", ".join(names)
        raise RackpulseError(f"exclude_sources must be a list of names among {known}, not {unknown[0]!r}")
    return collectors


def _scheduler(
    settings: AgentSettings, gpus: GpuBackend, spool_folder: Path | None
) -> tuple[Scheduler, list[Collector]]:
    """Return the scheduler whose jobs run on this node, and the collectors that only it needs."""
    if not settings.kubernetes:
        return SlurmScheduler(settings.root), []
    from rackpulse.producers.jobs.kubernetes.collector import KubernetesCollector
    from rackpulse.producers.jobs.kubernetes.local import LocalState
    from rackpulse.producers.jobs.kubernetes.scheduler import KubernetesScheduler

    state = LocalState(settings)
    return KubernetesScheduler(settings, state, gpus), [KubernetesCollector(settings, state, spool_folder)]
