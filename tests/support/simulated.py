"""Simulated nodes: the demo's, or two with one steady training job."""

import random

from rackpulse.simulator.cluster import HISTORY_S, DemoCluster
from rackpulse.simulator.faults.catalogue import inject
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec
from rackpulse.simulator.timeline import TimeSpan
from rackpulse.simulator.workload import TRAINING

MICRO = 10**6
NODES = ("sim001", "sim002")
# Its steps fit evenly into a second, so that they leave no ripple.
STEADY = TRAINING._replace(load=1, step_s=0.5, computing_w=600, minutes=(120, 120), schedule=None)
ONSET_S = 100


def build_cluster(node_count, seed, boot_us):
    """The demo's nodes, with the history starting at `boot_us`."""
    return DemoCluster(node_count, seed, boot_us, boot_us + HISTORY_S * MICRO).nodes


def training_fleet(profile=STEADY, seed=0):
    return Fleet(dict.fromkeys(NODES, "h100"), [QueueSpec("gpu", NODES, [profile], range(8))], seed, 0)


def struck(kind, seed=0):
    fleet = training_fleet(seed=seed)
    return fleet, inject(kind, random.Random(seed), fleet, fleet.queues[0], ONSET_S * MICRO)


def samples_at(fleet, *moments_s):
    """For each moment, the samples by node."""
    return [
        {name: node.sample(round(at_s * MICRO), 1000) for name, node in fleet.nodes.items()}
        for at_s in moments_s
    ]


def delivered(fleet, until_s, tick_s=20):
    """Each sample, with the second in which it arrives."""
    ticks = fleet.deliveries(TimeSpan(0, until_s * MICRO), tick_s * 1000)
    return [(at_us // MICRO, sample) for at_us, samples in ticks for sample in samples]


def gpus_of(samples):
    return {(node, gpu.device): gpu for node, sample in samples.items() for gpu in sample.gpu}


def ports_of(samples, fabric="compute"):
    return {
        (node, port.device): port for node in samples for port in samples[node].nic if port.fabric == fabric
    }


def growth(earlier, later, counter):
    """By device."""
    return {place: getattr(later[place], counter) - getattr(earlier[place], counter) for place in later}
