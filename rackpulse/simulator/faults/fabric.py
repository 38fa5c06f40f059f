"""Faults of a port or its cable."""

from rackpulse.model.readings import MICRO
from rackpulse.simulator.faults.site import Label, Site
from rackpulse.simulator.noise import log_uniform
from rackpulse.simulator.ports import LIMITS
from rackpulse.simulator.spells import Spell
from rackpulse.simulator.timeline import Span, lasting

BLINKED = ("port_flapping", "port_errors", "port_down")
"""What may be said of a link that went down for a moment."""


def port_down(site: Site) -> Label:
    site.port.states.during(site.span, is_up=False)
    site.port.tally.jumps(site.start_us, link_downed=1, port_xmit_discards=site.chance.randint(0, 200))
    if len(site.job.nodes) > 1:
        site.hang_job("waiting")
    return site.label(site.port, ["port_down"], "port_flapping", "port_errors", "job_hang")


def flapping(site: Site) -> Label:
    at_us = site.start_us
    while at_us < site.span.end_us:
        down = lasting(at_us, site.chance.uniform(2, 25))
        blink(site, down)
        at_us = down.end_us + site.chance.randint(20, 120) * MICRO
    return site.label(site.port, ["port_flapping"], *BLINKED, "job_straggler")


def degraded_rate(site: Site) -> Label:
    rate_mbps = site.chance.choice([200_000, 200_000, 100_000])
    retrain(site, rate_mbps)
    speed = rate_mbps * 1e6 / 8 / site.job.habit.rdma_bytes_per_s
    if speed >= 1 or len(site.job.nodes) == 1:
        return site.label(site.port, ["port_degraded"], *BLINKED)
    site.slow_job(speed)
    return site.label(site.port, ["port_degraded"], *BLINKED, "job_straggler")


def symbol_errors(site: Site) -> Label:
    site.port.tally.grows(site.span, symbol_errors=log_uniform(site.chance, 0.5, 30))
    return site.label(site.port, ["port_errors"])


def saturating_counter(site: Site) -> Label:
    """It has crept up for months, and now takes its last few steps."""
    name, left = site.chance.choice(["symbol_errors", "port_rcv_errors"]), site.chance.randint(10, 30)
    site.port.tally.counts[name] = LIMITS[name] - left
    site.port.tally.jumps(site.start_us, **{name: left})
    return site.label(site.port, ["port_counter_saturated"], "port_errors")


def blink(site: Site, down: Span) -> None:
    """RDMA tries again for long enough that the job only waits."""
    site.port.states.during(down, is_up=False)
    site.port.tally.jumps(down.start_us, link_downed=1, symbol_errors=site.chance.randint(0, 20))
    if len(site.job.nodes) > 1:
        site.queue.troubles.append(Spell(down, 0))


def retrain(site: Site, rate_mbps: int) -> None:
    blink(site, lasting(site.start_us, site.chance.uniform(2, 8)))
    site.port.states.during(site.span, rate_mbps=rate_mbps)
