"""Every fault by name, and what it needs of the job that it strikes."""

import random
from collections.abc import Callable
from typing import NamedTuple

from rackpulse.simulator.faults import fabric, gpus, hosts, jobs
from rackpulse.simulator.faults.site import FaultLabel, FaultSite, any_site
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.node import Kind
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.timeline import lasting

_UNPAUSED_S = 240
"""No pause comes this soon after a fault. A pause hides a straggler, and would add luck to its delay."""
_WITH_SEVERAL_GPUS: tuple[Kind, ...] = ("h100", "l40s", "a4000", "t4")
_WITH_ANY_GPUS: tuple[Kind, ...] = (*_WITH_SEVERAL_GPUS, "gb10")


class Fault(NamedTuple):
    strike: Callable[[FaultSite], FaultLabel]
    least_nodes: int = 1
    most_nodes: int = 8
    minutes: tuple[int, int] = (6, 10)
    is_urgent: bool = True
    """Whether an operator must act. If not, an alert of severity `info` counts as finding it."""
    node_kinds: tuple[Kind, ...] = ("h100",)
    """The kinds of node that it can strike."""


FAULTS = {
    "xid_48_memory": Fault(gpus.memory_xids),
    "xid_63_remap": Fault(gpus.pending_remap, is_urgent=False),
    "xid_64_remap_failed": Fault(gpus.failed_remap),
    "xid_74_nvlink": Fault(gpus.fatal_nvlink),
    "xid_79_off_the_bus": Fault(gpus.off_the_bus),
    "xid_119_firmware": Fault(gpus.firmware_timeout),
    "ecc_without_xid": Fault(gpus.unlogged_ecc),
    "needs_reset": Fault(gpus.needs_reset),
    "missing_after_reboot": Fault(gpus.missing_after_reboot),
    "nvml_stall": Fault(gpus.stalled_nvml),
    "thermal_slowdown": Fault(gpus.thermal_slowdown),
    "power_brake": Fault(gpus.power_brake),
    "pcie_narrow": Fault(gpus.narrow_pcie),
    "pcie_replays": Fault(gpus.pcie_replays),
    "nvlink_errors": Fault(gpus.nvlink_errors),
    "nvlink_down": Fault(gpus.nvlink_down),
    "nvlink_fabric": Fault(gpus.failed_fabric),
    "port_down": Fault(fabric.port_down),
    "port_flapping": Fault(fabric.flapping),
    "port_degraded": Fault(fabric.degraded_rate),
    "symbol_errors": Fault(fabric.symbol_errors),
    "counter_saturates": Fault(fabric.saturating_counter, is_urgent=False),
    "disk_fills": Fault(hosts.filling_disk, most_nodes=2, minutes=(10, 20)),
    "oom_kill": Fault(hosts.oom_kill, is_urgent=False),
    "node_dies": Fault(hosts.dead_node),
    "agent_dies": Fault(hosts.dead_agent),
    "clock_skew": Fault(hosts.skewed_clock),
    "pipeline_outage": Fault(hosts.pipeline_outage, least_nodes=8, minutes=(4, 10)),
    "hang_all_alike": Fault(jobs.hang_of_all, node_kinds=_WITH_ANY_GPUS),
    "hang_idle_rank": Fault(jobs.hang_on_idle_rank, node_kinds=_WITH_ANY_GPUS),
    "hang_dead_rank": Fault(jobs.hang_on_dead_rank, node_kinds=_WITH_ANY_GPUS),
    "hang_looping_rank": Fault(jobs.hang_on_looping_rank),
    "hang_lone_spinner": Fault(jobs.hang_on_lone_spinner, node_kinds=_WITH_SEVERAL_GPUS),
    "hang_at_start": Fault(jobs.hang_at_start, most_nodes=2, minutes=(18, 22), node_kinds=_WITH_ANY_GPUS),
    "hang_idle_node": Fault(jobs.hang_on_idle_node, least_nodes=2, node_kinds=_WITH_SEVERAL_GPUS),
    "hang_in_checkpoint": Fault(jobs.hang_in_checkpoint, least_nodes=2, node_kinds=_WITH_SEVERAL_GPUS),
    "straggler_heat": Fault(jobs.hot_straggler),
    "straggler_clock": Fault(jobs.clocked_straggler),
    "straggler_power_limit": Fault(jobs.capped_straggler),
    "straggler_from_start": Fault(jobs.straggler_from_start),
    "straggler_no_cause": Fault(jobs.plain_straggler),
    "straggler_starved_node": Fault(jobs.starved_node, least_nodes=2),
    "straggler_port_errors": Fault(jobs.lossy_port, least_nodes=2),
    "straggler_port_rate": Fault(jobs.slow_port, least_nodes=2),
    "idle_gpus": Fault(jobs.idle_gpus, most_nodes=2, minutes=(25, 35), is_urgent=False),
}


def inject(kind: str, rng: random.Random, fleet: Fleet, queue: Queue, start_us: int) -> FaultLabel:
    """Give the fault to a random rank of the job that the queue runs at `start_us`."""
    fault = FAULTS[kind]
    queue.keep_working(lasting(start_us, _UNPAUSED_S))
    span = lasting(start_us, 60 * rng.uniform(*fault.minutes))
    return fault.strike(any_site(rng, fleet, queue, span))._replace(kind=kind)
