"""Faults of a port or its cable."""

from rackpulse.model.units import MICRO
from rackpulse.simulator.faults.site import FaultLabel, FaultSite
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.ports import LIMITS
from rackpulse.simulator.slowdowns import Slowdown
from rackpulse.simulator.timeline import TimeSpan, lasting

FLAPPED = ("port_flapping", "port_errors", "port_down")
"""The rules that may rightly fire for a link that went down for a moment."""


def port_down(site: FaultSite) -> FaultLabel:
    site.port.states.during(site.span, is_up=False)
    site.port.counters.jump(site.start_us, link_downed=1, port_xmit_discards=site.rng.randint(0, 200))
    if len(site.job.nodes) > 1:
        site.hang_job("waiting")
    return site.label(site.port, ["port_down"], "port_flapping", "port_errors", "job_hang")


def flapping(site: FaultSite) -> FaultLabel:
    at_us = site.start_us
    while at_us < site.span.end_us:
        down = lasting(at_us, site.rng.uniform(2, 25))
        _flap(site, down)
        at_us = down.end_us + site.rng.randint(20, 120) * MICRO
    return site.label(site.port, ["port_flapping"], *FLAPPED, "job_straggler")


def degraded_rate(site: FaultSite) -> FaultLabel:
    rate_mbps = site.rng.choice([200_000, 200_000, 100_000])
    retrain(site, rate_mbps)
    speed = rate_mbps * 1e6 / 8 / site.job.profile.rdma_bytes_per_s
    if speed >= 1 or len(site.job.nodes) == 1:
        return site.label(site.port, ["port_degraded"], *FLAPPED)
    site.slow_job(speed)
    return site.label(site.port, ["port_degraded"], *FLAPPED, "job_straggler")


def symbol_errors(site: FaultSite) -> FaultLabel:
    site.port.counters.grow(site.span, symbol_errors=log_uniform(site.rng, 0.5, 30))
    return site.label(site.port, ["port_errors"])


def saturating_counter(site: FaultSite) -> FaultLabel:
    """An error counter that has crept up for months reaches its limit."""
    name, left = site.rng.choice(["symbol_errors", "port_rcv_errors"]), site.rng.randint(10, 30)
    site.port.counters.counts[name] = LIMITS[name] - left
    site.port.counters.jump(site.start_us, **{name: left})
    return site.label(site.port, ["port_counter_saturated"], "port_errors")


def _flap(site: FaultSite, down: TimeSpan) -> None:
    """Take the port down for a moment. RDMA keeps retrying, so the job only waits."""
    site.port.states.during(down, is_up=False)
    site.port.counters.jump(down.start_us, link_downed=1, symbol_errors=site.rng.randint(0, 20))
    if len(site.job.nodes) > 1:
        site.queue.slowdowns.append(Slowdown(down, 0))


def retrain(site: FaultSite, rate_mbps: int) -> None:
    _flap(site, lasting(site.start_us, site.rng.uniform(2, 8)))
    site.port.states.during(site.span, rate_mbps=rate_mbps)
