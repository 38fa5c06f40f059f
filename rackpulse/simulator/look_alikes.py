"""What happens to healthy nodes and could be taken for a fault. Jobs' own pauses are in `workload`."""

import random

from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.node import SimulatedNode
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.slowdowns import Slowdown
from rackpulse.simulator.timeline import TimeSpan, lasting


def age(rng: random.Random, node: SimulatedNode) -> None:
    """Give the node old errors, and perhaps ports that no cable was ever plugged into."""
    for device in node.devices:
        if rng.random() < 0.15:
            device.add_old_errors()
    for _ in range(rng.choice([0, 1, 3])):
        node.add_port("unused")


def reboot(rng: random.Random, node: SimulatedNode, at_us: int, drained_s: float) -> int:
    """Drain and reboot the node, and return the time at which its agent is back."""
    silence = lasting(at_us + rng.randint(30, 120) * MICRO, rng.uniform(180, 480))
    node.states.during(silence, is_silent=True)
    node.states.during(TimeSpan(silence.end_us), boot_us=silence.end_us - MINUTE_US)
    for port in node.ports:
        port.states.during(lasting(silence.end_us, rng.uniform(10, 90)), is_up=False)
    for queue in node.queues:
        queue.vacate(TimeSpan(at_us, lasting(silence.end_us, drained_s).end_us))
    return silence.end_us


def drain_and_reboot(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    reboot(rng, fleet.nodes[rng.choice(queue.spec.nodes)], at_us, drained_s=180)


def clear_port_counters(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """Somebody runs `perfquery -R` while a job is running."""
    for port in fleet.nodes[rng.choice(queue.spec.nodes)].ports:
        port.counters.clear_at(at_us)


def reload_driver(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """The driver is reloaded between two jobs, which clears the GPUs' counters."""
    node = fleet.nodes[rng.choice(queue.spec.nodes)]
    for its_queue in node.queues:
        its_queue.vacate(TimeSpan(at_us, at_us + 2 * MINUTE_US))
    for gpu in node.gpus:
        gpu.counters.clear_at(at_us + MINUTE_US)


def cap_power(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """The site lowers the limit of all the job's GPUs, so that they slow down together."""
    if not (job := queue.job_at(at_us)):
        return
    span = TimeSpan(at_us, min(at_us + rng.randint(10, 40) * MINUTE_US, job.span.end_us))
    gpus = [fleet.nodes[name].gpus[index] for name in job.nodes for index in job.gpus]
    limit_w, computing_w = gpus[0].model.limit_w * rng.choice([8, 9, 10, 12]) / 14, job.profile.computing_w
    for gpu in gpus:
        gpu.states.during(span, power_limit_w=limit_w)
    chip = gpus[0].chip
    speed = chip.clock_share(computing_w, limit_w) / chip.clock_share(computing_w)
    queue.slowdowns.append(Slowdown(span, speed, "computing"))


def crash_application(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """A bug in a kernel: a burst of Xid 13, followed by Xid 43."""
    if not (job := queue.job_at(at_us)):
        return
    node = fleet.nodes[rng.choice(job.nodes)]
    gpu, dying = node.gpus[rng.choice(job.gpus)], lasting(at_us, rng.uniform(5, 40))
    node.kernel_log.plan_xids(at_us, gpu, job, *[13] * rng.randint(3, 240), 43)
    queue.slowdowns.append(Slowdown(dying, 0, "gone", node.name, gpu.index))
    queue.vacate(TimeSpan(dying.end_us, dying.end_us + 2 * MINUTE_US), "FAILED")


def pause_on_host(rng: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """One rank works on a single core for a while, as between two epochs. It looks just like a hang."""
    if job := queue.job_at(at_us):
        span = lasting(at_us, rng.uniform(5, 35))
        queue.slowdowns.append(Slowdown(span, 0, "idle", job.nodes[0], job.gpus[0]))


LOOK_ALIKES = (
    drain_and_reboot,
    clear_port_counters,
    reload_driver,
    cap_power,
    crash_application,
    pause_on_host,
)
