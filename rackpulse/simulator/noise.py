"""What keeps two readings from being alike."""

import math
import random

from rackpulse.model.readings import MICRO
from rackpulse.simulator.timeline import Span

_MANY = 30


def jittered(chance: random.Random, share: float) -> float:
    return min(share * chance.gauss(1, 0.03), 1)


def happenings(chance: random.Random, expected: float) -> int:
    """A Poisson draw."""
    if expected > _MANY:
        return max(round(chance.gauss(expected, math.sqrt(expected))), 0)
    count = 0
    while (expected := expected - chance.expovariate(1)) > 0:
        count += 1
    return count


def ripple(window: Span, period_s: float) -> float:
    """The mean of a sine wave over the window, from -1 to 1: a long tick hides what a short one shows."""
    start, end = (math.tau * at_us / MICRO / period_s for at_us in window)
    return (math.cos(start) - math.cos(end)) / (end - start) if end > start else 0


def log_uniform(chance: random.Random, least: float, most: float) -> float:
    """Each order of magnitude is as likely."""
    return least * math.pow(most / least, chance.random())
