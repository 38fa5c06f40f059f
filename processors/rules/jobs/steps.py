"""Reads what each GPU job did in each step of ten seconds, across all its nodes."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import msgspec

from rackpulse.model.catalogue import DISK, GPU, INFERENCE, JOB_USAGE, LUSTRE, NIC, Family
from rackpulse.model.gpus.activity import IDLE_GPU_PCT
from rackpulse.model.gpus.vendors import is_amd
from rackpulse.model.jobs.records import SERVERS
from rackpulse.model.readings.base import Origin
from rackpulse.model.readings.gpu import POWER_CAP
from rackpulse.model.readings.nic import LINK_ERRORS, UP_STATES
from rackpulse.model.units import MICRO
from rackpulse.presentation.formatting import port_name
from rackpulse.processors.rules.history import History
from rackpulse.processors.rules.node.gpu_links import NVLINK_ERRORS
from rackpulse.sinks.views.queries import view_over
from rackpulse.sinks.views.scans import words_of

STEP_S = 10
STEP_US = STEP_S * MICRO
_STOPPED_CORES = 0.05
_AT_LIMIT_SHARE = 0.95


class GpuStep(msgspec.Struct, eq=False, gc=False):
    """One GPU's readings over one step. Gauges are means, and error counts are sums."""

    node: str
    uuid: str
    device: str | None
    is_lost: bool
    util_pct: float | None
    least_util_pct: float | None
    mem_util_pct: float | None
    sm_active_pct: float | None
    power_w: float | None
    power_limit_w: float | None
    clock_mhz: float | None
    top_clock_mhz: int | None
    mem_total_bytes: int | None
    held_back_bits: int
    temp_c: int | None
    nvlink_mbps: float | None
    nvlink_errors: int
    pcie_replays: int
    is_narrow: bool
    has_process: bool
    key: str = ""

    def __post_init__(self) -> None:
        self.key = f"{self.node} {self.uuid}"

    @property
    def is_busy(self) -> bool:
        return self.util_pct is not None and self.util_pct >= IDLE_GPU_PCT

    @property
    def is_idle(self) -> bool:
        """A GPU without a reading is neither busy nor idle."""
        return self.util_pct is not None and not self.is_busy

    @property
    def is_power_capped(self) -> bool:
        """Some AMD GPUs report no throttle reasons, so for those it is inferred from the power."""
        is_at_limit = 0 < (self.power_limit_w or 0) * _AT_LIMIT_SHARE <= (self.power_w or 0)
        return bool(self.held_back_bits & POWER_CAP) or (is_amd(self.uuid) and is_at_limit)

    @property
    def may_read_busy_when_idle(self) -> bool:
        """True of Radeon GPUs. Readings name no model, but only MI300 and later report XGMI traffic."""
        return is_amd(self.uuid) and self.nvlink_mbps is None

    @property
    def name(self) -> str:
        return f"{self.node} GPU {self.device or self.uuid}"


class PortStep(msgspec.Struct, eq=False, gc=False):
    """One RDMA port's readings over one step."""

    node: str
    device: str
    port: int
    is_up: bool
    rate_gbps: float | None
    mbps: float | None
    """The traffic in the busier direction."""
    errors: int
    key: str = ""

    def __post_init__(self) -> None:
        self.key = f"{self.node} {self.device} {self.port}"

    @property
    def name(self) -> str:
        return f"{self.node} {port_name(msgspec.structs.asdict(self))}"


@dataclass
class JobStep:
    job_id: str
    run: int | None
    end_us: int
    origin: Origin
    gpus: list[GpuStep] = field(default_factory=list)
    """The GPUs that the job has to itself, so neither shared ones nor MIG instances."""
    ports: list[PortStep] = field(default_factory=list)
    """All ports of the job's nodes. Other jobs may use them too."""
    busy_cores: dict[str, float | None] = field(default_factory=dict)
    """By node. Every node that reported the job has an entry."""
    io_mbps: dict[str, float] = field(default_factory=dict)
    """By node: the traffic of its disks, Lustre and network interfaces together."""
    io_tick_s: float = 0
    """The time between two readings of disks and Lustre, if this step has any."""
    is_suspended: bool = False
    is_server: bool = False
    has_requests: bool = False
    """For a server: whether an inference server on one of its nodes had requests in or near this step."""


class Step(NamedTuple):
    end_us: int
    jobs: list[JobStep]
    nodes: set[str]
    """The nodes that reported which jobs hold their GPUs, even if no job does."""


def _total(columns: Collection[str]) -> str:
    return " + ".join(f"coalesce(sum({name}::DOUBLE), 0)" for name in columns)


_IS_NARROW = "pcie_width < pcie_width_top AND pcie_gen_top IS DISTINCT FROM 1"  # As `pcie.is_narrow`.
_GPUS = f"""job_id, run, min(origin), count(reserved) > 0, node, uuid, max(device),
    coalesce(bool_or(state = 'lost'), false),
    avg(util_pct), min(util_pct), avg(mem_util_pct), avg(sm_active_pct),
    coalesce(avg(mean_power_w), avg(power_w)), min(power_limit_w),
    avg(sm_clock_mhz), max(sm_clock_top_mhz), max(mem_total_bytes), coalesce(bit_or(held_back_bits), 0),
    max(temp_c), avg(greatest(nvlink_tx_mbps, nvlink_rx_mbps)), {_total(NVLINK_ERRORS)},
    {_total(["pcie_replays"])}, coalesce(bool_and({_IS_NARROW}), false),
    coalesce(bool_or(processes > 0), false)"""
_PORTS = f"""kind, node, device, port, coalesce(bool_and(state IN {UP_STATES}), true),
    min(rate_gbps), avg(greatest(tx_mbps, rx_mbps)), {_total(LINK_ERRORS)}"""
_USAGE = "job_id, run, min(origin), node, avg(busy_cores), max(workload)"
_STORAGE = (
    "node, avg(coalesce(read_bytes_per_s, 0) + coalesce(written_bytes_per_s, 0)) * 8 / 1e6, max(tick_s)"
)


_Read = Callable[[Family, str, str, str], list[Any]]
"""`_read_by_step` for one period."""


def read_steps(history: History, since_us: int, until_us: int, without: Collection[str] = ()) -> list[Step]:
    """The steps that have rows, oldest first, without the named nodes. Both times are multiples of a step."""
    read = partial(_read_by_step, history, since_us, until_us)
    steps = _read_jobs(read, without)
    if jobs := [job for step in steps for job in step.jobs]:
        _add_traffic(jobs, read)
        _mark_requests(jobs, read)
        _mark_suspended(jobs, history)
    return steps


def _read_by_step(
    history: History, since_us: int, until_us: int, family: Family, figures: str, by: str, where: str
) -> list[Any]:
    """Group the family's view by step, node and `by`. Each row has the step's end and then the `figures`."""
    words = words_of(f"ts origin {figures} {by} {where}")
    rows = view_over(family, history.raw_rows(family, since_us, until_us), only=words)
    query = f"""SELECT (epoch_us(ts) // {STEP_US} + 1) * {STEP_US} AS end_us, {figures} FROM ({rows})
        WHERE origin != 'imported' AND {where} GROUP BY end_us, node, {by} ORDER BY node, {by}"""
    return history.connection.execute(query).fetchall()


def _read_jobs(read: _Read, without: Collection[str]) -> list[Step]:
    """The steps, with each job's GPUs and busy cores."""
    jobs: dict[int, dict[tuple[str, int | None], JobStep]] = defaultdict(dict)
    nodes: dict[int, set[str]] = defaultdict(set)

    def job_at(end_us: int, job_id: str | None, run: int | None, origin: Origin, node: str) -> JobStep | None:
        if node in without:
            return None
        nodes[end_us].add(node)
        if job_id is None:
            return None
        if (job := jobs[end_us].get((job_id, run))) is None:
            job = jobs[end_us][job_id, run] = JobStep(job_id, run, end_us, origin)
        job.busy_cores.setdefault(node, None)
        return job

    gpus = read(GPU, _GPUS, "uuid, job_id, run", "mig_instances IS NULL")
    for end_us, job_id, run, origin, knows_jobs, *gpu in gpus:
        if (job_id or knows_jobs) and (job := job_at(end_us, job_id, run, origin, gpu[0])):
            job.gpus.append(GpuStep(*gpu))
    usage = read(JOB_USAGE, _USAGE, "job_id, run", "gpus > 0") if nodes else []
    for end_us, job_id, run, origin, node, cores, workload in usage:
        if job := job_at(end_us, job_id, run, origin, node):
            job.busy_cores[node], job.is_server = cores, workload in SERVERS
    return [Step(end_us, list(jobs[end_us].values()), nodes[end_us]) for end_us in sorted(nodes)]


def _add_traffic(jobs: Sequence[JobStep], read: _Read) -> None:
    """Give each job the RDMA ports and the other I/O of its nodes."""
    ports: dict[tuple[int, str], list[PortStep]] = defaultdict(list)
    io_mbps: dict[tuple[int, str], float] = defaultdict(float)
    io_ticks_s: dict[tuple[int, str], float] = {}
    is_physical = "(kind = 'rdma' OR medium IN ('ethernet', 'infiniband'))"
    for end_us, kind, *fields in read(NIC, _PORTS, "kind, device, port", is_physical):
        port = PortStep(*fields)
        if kind == "rdma":
            ports[end_us, port.node].append(port)
        else:
            io_mbps[end_us, port.node] += port.mbps or 0
    for family in (DISK, LUSTRE):
        for end_us, node, mbps, tick_s in read(family, _STORAGE, ", ".join(family.device_keys), "true"):
            io_mbps[end_us, node] += mbps
            io_ticks_s[end_us, node] = tick_s
    for job in jobs:
        job.ports = [port for node in job.busy_cores for port in ports.get((job.end_us, node), ())]
        job.io_mbps = {node: io_mbps.get((job.end_us, node), 0) for node in job.busy_cores}
        job.io_tick_s = max(io_ticks_s.get((job.end_us, node), 0) for node in job.busy_cores)


def _mark_requests(jobs: Sequence[JobStep], read: _Read) -> None:
    if servers := [job for job in jobs if job.is_server]:
        busy = read(INFERENCE, "node, max(tick_s)", "server", "(waiting > 0 OR running > 0)")
        for job in servers:
            job.has_requests = any(
                node in job.busy_cores and abs(end_us - job.end_us) <= tick_s * MICRO
                for end_us, node, tick_s in busy
            )


def _mark_suspended(jobs: Sequence[JobStep], history: History) -> None:
    """A suspended job uses no CPU. So a record that is out of date cannot hide a job that runs again."""
    stopped = [job for job in jobs if all((cores or 0) < _STOPPED_CORES for cores in job.busy_cores.values())]
    suspended = history.suspended_jobs(sorted({job.end_us for job in stopped})) if stopped else set()
    for job in stopped:
        job.is_suspended = (job.end_us, job.job_id) in suspended
