"""What a job rule is given: one step of a job, its history, and whether each GPU works or waits."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high
from typing import Any

from rackpulse.config.alerts import AlertThresholds
from rackpulse.model.readings.base import Severity
from rackpulse.model.units import MICRO
from rackpulse.processors.rules.episodes import MAX_NODES_LISTED, Finding
from rackpulse.processors.rules.jobs.state import JobState, MovingMean, WorkingState
from rackpulse.processors.rules.jobs.steps import GpuStep, JobStep, PortStep

_PINNED_PCT = 95
"""A spinning GB10 reads 96% busy."""
_ACTIVE_MEMORY_PCT = 0.5
"""Reports of hangs show a memory activity of 0%, while even a tiny model shows 1%."""
_WAITING_POWER_SHARE = 0.75
"""Reports of hangs show 14 to 64% of the working power."""
_BASE_POWER_W = 30
"""About what a small GPU draws just to be awake, which is a large share of its limit."""
_MAX_WAITING_W = 250
"""A GPU that draws more than this, and over half of its limit, computes. Reports of hangs reach 152 W."""
_EXCHANGING_SHARE = 0.25
_MIN_LEARNT_STEPS = 3


@dataclass
class JobContext:
    subject: str
    step: JobStep
    state: JobState
    limits: AlertThresholds
    sending: Collection[str]
    """The nodes that are alive now, whether or not this step has samples of them."""

    def seconds_since(self, ts_us: int | None) -> float:
        return 0 if ts_us is None else (self.step.end_us - ts_us) / MICRO

    @cached_property
    def used_gpus(self) -> list[GpuStep]:
        return [gpu for gpu in self.step.gpus if gpu.key in self.state.gpus]

    @cached_property
    def used_ports(self) -> list[PortStep]:
        """The ports that connect the job's nodes, if it has several."""
        if len(self.state.nodes) < 2:
            return []
        return [port for port in self.step.ports if port.is_up and port.key in self.state.ports]

    @cached_property
    def missing_nodes(self) -> list[str]:
        return sorted(self.state.nodes - self.step.busy_cores.keys())

    @cached_property
    def fabric_mbps(self) -> dict[str, float]:
        by_node = dict.fromkeys(self.step.busy_cores, 0.0)
        for port in self.step.ports:
            by_node[port.node] += port.mbps or 0
        return by_node

    @cached_property
    def median_clock_mhz(self) -> float | None:
        clocks_mhz = [gpu.clock_mhz for gpu in self.used_gpus if gpu.clock_mhz]
        return median_high(clocks_mhz) if clocks_mhz else None

    @cached_property
    def is_exchanging(self) -> bool:
        """Whether every node still carries a good part of its usual RDMA traffic."""
        return len(self.fabric_mbps) > 1 and all(
            not self.is_flat(mbps) and mbps > self.usual(f"{node} fabric").mean * _EXCHANGING_SHARE
            for node, mbps in self.fabric_mbps.items()
        )

    def usual(self, key: str) -> MovingMean:
        return self.state.usual.get(key) or self.state.usual.setdefault(key, MovingMean())

    def working_state(self, gpu: GpuStep) -> WorkingState:
        return self.state.working_states.get(gpu.key) or WorkingState()

    def is_flat(self, mbps: float | None) -> bool:
        return (mbps or 0) <= self.limits.flat_traffic_mbps

    def is_spinning(self, gpu: GpuStep) -> bool:
        """Whether a kernel runs all the time on the GPU, and moves no data."""
        if (gpu.least_util_pct or 0) < _PINNED_PCT or not self.is_flat(gpu.nvlink_mbps):
            return False
        working_pct = self.working_state(gpu).mem_util_pct.mean
        if (gpu.mem_util_pct or 0) > min(_ACTIVE_MEMORY_PCT, working_pct / 10):
            return False
        if gpu.mem_util_pct is not None and working_pct >= _ACTIVE_MEMORY_PCT:
            return True
        # Some GPUs and some kernels never show memory activity, so its absence proves nothing.
        return self.draws_little(gpu) and not self.is_exchanging

    def draws_little(self, gpu: GpuStep) -> bool:
        """Whether the GPU's power is as low as in a wait."""
        if gpu.power_w is None or gpu.power_w > max(_MAX_WAITING_W, (gpu.power_limit_w or 0) / 2):
            return False
        work = self.working_state(gpu)
        if gpu.power_w < work.power_w.mean * _WAITING_POWER_SHARE:
            return True
        # Light work draws no more than a wait. If it showed in nothing else either, the two look the same.
        showed_work = work.mem_util_pct.mean >= _ACTIVE_MEMORY_PCT or not self.is_flat(work.traffic_mbps.mean)
        if work.power_w.steps >= _MIN_LEARNT_STEPS and not showed_work:
            return False
        return gpu.power_w < _BASE_POWER_W + (gpu.power_limit_w or 0) * self.limits.hang_power_pct / 100

    def is_waiting(self, gpu: GpuStep) -> bool:
        """Whether the GPU spins as it does in a collective whose peer does not come."""
        return self.is_spinning(gpu) and self.draws_little(gpu)

    def is_working(self, gpu: GpuStep) -> bool:
        return gpu.is_busy and not self.is_spinning(gpu)

    def finding(self, severity: Severity, what: str, action: str, **more: Any) -> Finding:
        """`what` completes the sentence that starts with "Job 7"."""
        more["evidence"] = more["evidence"] | {"nodes": sorted(self.state.nodes)[:MAX_NODES_LISTED]}
        return Finding(
            severity=severity,
            summary=f"Job {self.step.job_id} {what}",
            action=action,
            job_id=self.step.job_id,
            jobs=(self.step.job_id,),
            origin=self.step.origin,
            **more,
        )
