"""Faults of a whole node, and outages between the nodes and the processors."""

from rackpulse.model.units import MICRO
from rackpulse.simulator.faults.gpus import STUCK
from rackpulse.simulator.faults.site import FaultLabel, FaultSite
from rackpulse.simulator.host import MOUNTS_GIB
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.timeline import lasting


def filling_disk(site: FaultSite) -> FaultLabel:
    mount = site.rng.choice(list(MOUNTS_GIB))
    site.node.host.fillings[mount] = lasting(site.start_us, site.span.length_s * site.rng.uniform(0.3, 0.7))
    return site.label(None, ["disk_full"])._replace(device=mount)


def oom_kill(site: FaultSite) -> FaultLabel:
    site.node.oom_kills.append((site.start_us, site.job.job_id))
    site.crash_job("OUT_OF_MEMORY")
    return site.label(None, ["oom_kill"], *STUCK)


def dead_node(site: FaultSite) -> FaultLabel:
    site.node.states.during(site.from_now_on, is_silent=True)
    site.hang_job("gone", is_whole_node=True, final_state="NODE_FAIL")
    return site.label(None, ["node_silent"], "job_hang")


def dead_agent(site: FaultSite) -> FaultLabel:
    """The node falls silent, but its job goes on."""
    site.node.states.during(site.span, is_silent=True)
    return site.label(None, ["node_silent"])


def skewed_clock(site: FaultSite) -> FaultLabel:
    """The skew is a multiple of 10 s, because an agent keeps its ticks on multiples of the interval."""
    skew_s = site.rng.choice([-10, 10]) * round(log_uniform(site.rng, 4, 60))
    site.node.states.during(site.span, skew_us=skew_s * MICRO)
    return site.label(None, ["clock_skew"])


def pipeline_outage(site: FaultSite) -> FaultLabel:
    """The brokers, or a switch before them, fail. Agents spool their samples and deliver them late."""
    nodes = list(site.fleet.nodes.values())
    for node in site.rng.sample(nodes, round(len(nodes) * site.rng.choice([1, 1, 0.8, 0.6]))):
        node.states.during(site.span, is_cut_off=True)
    return FaultLabel(None, None, None, site.span, ["pipeline_outage"])
