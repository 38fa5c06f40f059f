"""Clocks that go wrong and come right."""

import re
import time
from contextlib import ExitStack, contextmanager, nullcontext

from tests.rehearsal.events.devices import made_up_node
from tests.rehearsal.events.jobs import idle_gpu_job

HOUR_S, DAY_S, YEAR_S = 3600, 86_400, 365 * 86_400


@contextmanager
def _wrong(site, clock, ahead_s, node):
    with clock.lock, site.causing("clock_skew", node=node) as cause:
        clock.set(ahead_s)
        yield cause
        clock.set(0)


def _until_dated(site, node, ahead_s, count):
    """Wait for samples that the node takes from now on, with that error in their times."""
    now_s = time.time() + ahead_s

    def matches(sample):
        return now_s < sample.ts_us / 1e6 < time.time() + ahead_s + 1

    site.until_sampled(node.name, f"samples that are {ahead_s} s ahead", matches, count)


def skew_nodes(site, chance, nodes, ahead_s, lasts):
    """For five samples; or until the alert is raised, and the job rules have shown that they still work."""
    site.say(f"  {', '.join(node.name for node in nodes)}{', until the alert' if lasts else ''}")
    with ExitStack() as stack:
        causes = [stack.enter_context(_wrong(site, node.clock, ahead_s, node.name)) for node in nodes]
        for node in nodes:
            _until_dated(site, node, ahead_s, 5)
        if lasts:
            idle_gpu_job(site, chance)
            for cause in causes:
                site.until_raised(cause)
    for node in nodes:
        _until_dated(site, node, 0, 1)
    for cause in causes if lasts else ():
        site.until_resolved(cause)


def _skew_one_node(site, chance, ahead_s):
    skew_nodes(site, chance, [made_up_node(site, chance)], ahead_s, _lasts(site, chance))


def _lasts(site, chance):
    return site.is_long and chance.random() < 0.6


def node_is_a_minute_ahead(site, chance):
    _skew_one_node(site, chance, 60)


def node_is_8_hours_ahead(site, chance):
    _skew_one_node(site, chance, 8 * HOUR_S)


def node_is_a_year_ahead(site, chance):
    _skew_one_node(site, chance, YEAR_S)


def node_is_a_year_behind(site, chance):
    _skew_one_node(site, chance, -YEAR_S)


def two_nodes_are_an_hour_behind(site, chance):
    """Their names put them alone in one partition."""
    skew_nodes(site, chance, [site.nodes["cpu5"], site.nodes["cpu6"]], -HOUR_S, lasts=True)


def _owner_of_partition_0(site):
    def partitions(processor):
        return re.findall(r"\d+", re.findall(r"Storing into .*; partitions: (.*)", processor.output)[-1])

    def sole_owner():
        owners = [one for one in site.processors if "0" in partitions(one)]
        return len(owners) == 1 and owners[0]

    return site.until("one processor has partition 0", sole_owner) or site.processors[0]


def _skew_processor(site, chance, ahead_s):
    """Only the one that applies the cluster's rules can tell. Processors may restart during a brief fault."""
    lasts, seconds = _lasts(site, chance), chance.uniform(25, 40)
    with site.restart_lock if lasts else nullcontext():
        processor = _owner_of_partition_0(site)
        site.say(f"  {processor.name}{', until the alert' if lasts else ''}")
        with _wrong(site, processor.clock, ahead_s, None) as cause:
            site.sleep(seconds)
            if lasts:
                idle_gpu_job(site, chance)
                site.until_raised(cause)
    site.until_resolved(cause)


def processor_is_a_minute_slow(site, chance):
    _skew_processor(site, chance, -60)


def processor_is_a_year_ahead(site, chance):
    _skew_processor(site, chance, YEAR_S)
