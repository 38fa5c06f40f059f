"""Faults that show only when a job's ranks are compared."""

from dataclasses import replace

from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.simulator.faults.fabric import FLAPPED, retrain
from rackpulse.simulator.faults.gpus import overheat
from rackpulse.simulator.faults.site import FaultLabel, FaultSite
from rackpulse.simulator.gpus import APPLICATION_CLOCKS
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.slowdowns import Slowdown
from rackpulse.simulator.timeline import TimeSpan, lasting

_HANG, _STRAGGLER = ["job_hang"], ["job_straggler"]


def hang_of_all(site: FaultSite) -> FaultLabel:
    """All ranks spin, as when they call two collectives in different orders."""
    site.hang_job("waiting")
    return site.label(None, _HANG)._replace(node=None)


def hang_on_idle_rank(site: FaultSite) -> FaultLabel:
    """One rank is stuck on the host, as in a lock or a data loader."""
    site.hang_job("idle")
    return site.label(site.gpu, _HANG, "job_idle_gpus")


def hang_on_dead_rank(site: FaultSite) -> FaultLabel:
    site.hang_job("gone")
    return site.label(site.gpu, _HANG, "job_idle_gpus")


def hang_on_looping_rank(site: FaultSite) -> FaultLabel:
    """One rank is in a kernel that never ends."""
    site.hang_job("stalling")
    return site.label(site.gpu, _HANG)


def hang_on_lone_spinner(site: FaultSite) -> FaultLabel:
    """One rank enters a collective that the others never call, and they wait for it on the host."""
    site.queue.slowdowns.append(
        Slowdown(site.span, 0, "waiting", site.node.name, site.index, others_state="idle")
    )
    site.end_hung_job()
    return site.label(site.gpu, _HANG, "job_idle_gpus")


def hang_at_start(site: FaultSite) -> FaultLabel:
    """A new job's first collective never completes, so the job has no working state to be compared with."""
    job = site.queue.book(site.job.profile, site.span)
    return hang_of_all(replace(site, job=job))


def hang_on_idle_node(site: FaultSite) -> FaultLabel:
    site.hang_job("idle", is_whole_node=True)
    return site.label(None, _HANG, "job_idle_gpus")


def hang_in_checkpoint(site: FaultSite) -> FaultLabel:
    """A node's mount stops answering while it writes."""
    writing = TimeSpan(site.start_us - site.rng.randint(20, 120) * MICRO, site.start_us)
    site.queue.slowdowns.append(Slowdown(writing, 0, "idle", site.node.name, written_bytes_per_s=1e9))
    return hang_on_idle_node(site)


def hot_straggler(site: FaultSite) -> FaultLabel:
    overheat(site, site.straggling_speed())
    return site.label(site.gpu, _STRAGGLER, "gpu_thermal")


def clocked_straggler(site: FaultSite) -> FaultLabel:
    """Somebody has left one GPU's application clocks low."""
    share = site.slow_clock(site.straggling_speed())
    site.gpu.states.during(site.span, held_back_bits=APPLICATION_CLOCKS, clock_share=share)
    return site.label(site.gpu, _STRAGGLER)


def capped_straggler(site: FaultSite) -> FaultLabel:
    limit_w = site.gpu.chip.limit_w_for(
        site.job.profile.computing_w, site.slow_clock(site.straggling_speed())
    )
    site.gpu.states.during(site.span, power_limit_w=limit_w)
    return site.label(site.gpu, _STRAGGLER)


def straggler_from_start(site: FaultSite) -> FaultLabel:
    """The limit was low before the job began, so the job has no better past to be compared with."""
    job = site.queue.book(site.job.profile, TimeSpan(site.start_us, site.span.end_us + 30 * MINUTE_US))
    start_up_s = job.profile.schedule.start_up_s if job.profile.schedule else 0
    span = lasting(lasting(site.start_us, start_up_s).end_us, site.span.length_s)
    label = capped_straggler(replace(site, job=job, span=TimeSpan(site.start_us, span.end_us)))
    return label._replace(span=span)


def plain_straggler(site: FaultSite) -> FaultLabel:
    """One GPU's kernels take longer, and neither clock, heat nor a counter says why."""
    site.slow_job(site.straggling_speed(), "stalling")
    return site.label(site.gpu, _STRAGGLER)


def starved_node(site: FaultSite) -> FaultLabel:
    """One node's input comes too slowly."""
    site.slow_job(site.straggling_speed(), "idle", is_whole_node=True)
    return site.label(None, _STRAGGLER)


def lossy_port(site: FaultSite) -> FaultLabel:
    """Every ring passes through the lossy port, so all ranks wait alike and all ports carry less."""
    per_s = log_uniform(site.rng, 2, 40)
    site.port.counters.grow(site.span, symbol_errors=per_s, port_rcv_errors=per_s / 2)
    site.slow_job(site.straggling_speed())
    return site.label(site.port, _STRAGGLER, "port_errors", "port_counter_saturated")


def slow_port(site: FaultSite) -> FaultLabel:
    retrain(site, rate_mbps=200_000)
    site.slow_job(site.straggling_speed())
    return site.label(site.port, _STRAGGLER, "port_degraded", *FLAPPED)


def idle_gpus(site: FaultSite) -> FaultLabel:
    """A job that starts fewer ranks than it has GPUs."""
    gpus = site.job.gpus
    used = site.rng.choice([0, 1, len(gpus) // 2, len(gpus) - 1])
    profile = site.job.profile._replace(gpu_paces=(1,) * used + (0,) * (len(gpus) - used))
    job = site.queue.book(profile, site.span)
    idle = [(node, str(gpu)) for node in job.nodes for gpu in gpus[used:]]
    node, device = idle[0] if len(idle) == 1 else (None, None)
    names = [f"{node} GPU {gpu}" for node, gpu in idle]
    return FaultLabel(node, device, job.job_id, site.span, ["job_idle_gpus"], idle_gpus=names)
