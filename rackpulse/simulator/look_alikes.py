"""What happens to healthy nodes and could be taken for a fault. Jobs' own pauses are in `pauses`."""

import random

from rackpulse.model.readings import MICRO
from rackpulse.simulator.cards import Card
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.node import SimulatedNode
from rackpulse.simulator.ports import Port
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.spells import Spell
from rackpulse.simulator.timeline import MINUTE_US, Span, lasting


def age(chance: random.Random, node: SimulatedNode) -> None:
    """Give it old errors, and perhaps ports that no cable was ever plugged into."""
    parts: list[Card | Port] = [*node.cards, *node.ports]
    for part in parts:
        if chance.random() < 0.15:
            part.has_a_past()
    for _ in range(chance.choice([0, 1, 3])):
        node.add_port("unused")


def reboot(chance: random.Random, fleet: Fleet, node: SimulatedNode, at_us: int, drained_s: float) -> int:
    """Drain it, reboot it, and give the time at which its agent is back."""
    silence = lasting(at_us + chance.randint(30, 120) * MICRO, chance.uniform(180, 480))
    node.states.during(silence, is_silent=True)
    node.states.during(Span(silence.end_us), boot_us=silence.end_us - MINUTE_US)
    for port in node.ports:
        port.states.during(lasting(silence.end_us, chance.uniform(10, 90)), is_up=False)
    for queue in fleet.queues_of(node.name):
        queue.vacate(Span(at_us, lasting(silence.end_us, drained_s).end_us))
    return silence.end_us


def drain_and_reboot(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    reboot(chance, fleet, fleet.nodes[chance.choice(queue.lane.nodes)], at_us, drained_s=180)


def clear_port_counters(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """As `perfquery -R` does, under a running job."""
    for port in fleet.nodes[chance.choice(queue.lane.nodes)].ports:
        port.tally.is_cleared(at_us)


def reload_driver(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """Between two jobs. It clears the cards' counters."""
    node = fleet.nodes[chance.choice(queue.lane.nodes)]
    for its_queue in fleet.queues_of(node.name):
        its_queue.vacate(Span(at_us, at_us + 2 * MINUTE_US))
    for card in node.cards:
        card.tally.is_cleared(at_us + MINUTE_US)


def cap_power(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """The site lowers the limit of all the job's cards, so that they slow down together."""
    if not (job := queue.job_at(at_us)):
        return
    span = Span(at_us, min(at_us + chance.randint(10, 40) * MINUTE_US, job.span.end_us))
    cards = [fleet.nodes[name].cards[index] for name in job.nodes for index in job.cards]
    limit_w, computing_w = cards[0].model.limit_w * chance.choice([8, 9, 10, 12]) / 14, job.habit.computing_w
    for card in cards:
        card.states.during(span, power_limit_w=limit_w)
    chip = cards[0].chip
    speed = chip.clock_share(computing_w, limit_w) / chip.clock_share(computing_w)
    queue.troubles.append(Spell(span, speed, "computing"))


def crash_application(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """A bug in a kernel: a storm of Xid 13 that a 43 closes."""
    if not (job := queue.job_at(at_us)):
        return
    node = fleet.nodes[chance.choice(job.nodes)]
    card, dying = node.cards[chance.choice(job.cards)], lasting(at_us, chance.uniform(5, 40))
    node.kernel_log.will_log(at_us, card, job.pgid + 1 + card.index, *[13] * chance.randint(3, 240), 43)
    queue.troubles.append(Spell(dying, 0, "gone", node.name, card.index))
    queue.vacate(Span(dying.end_us, dying.end_us + 2 * MINUTE_US), "FAILED")


def pause_on_host(chance: random.Random, fleet: Fleet, queue: Queue, at_us: int) -> None:
    """One rank works on a single core for a while, as between two epochs. It looks just like a hang."""
    if job := queue.job_at(at_us):
        span = lasting(at_us, chance.uniform(5, 35))
        queue.troubles.append(Spell(span, 0, "idle", job.nodes[0], job.cards[0]))


LOOK_ALIKES = (
    drain_and_reboot,
    clear_port_counters,
    reload_driver,
    cap_power,
    crash_application,
    pause_on_host,
)
