"""Random noise for simulated readings."""

import math
import random

from rackpulse.model.readings import MICRO
from rackpulse.simulator.timeline import TimeSpan

_MANY = 30


def jittered(rng: random.Random, share: float) -> float:
    return min(share * rng.gauss(1, 0.03), 1)


def poisson(rng: random.Random, expected: float) -> int:
    """A Poisson draw."""
    if expected > _MANY:
        return max(round(rng.gauss(expected, math.sqrt(expected))), 0)
    count = 0
    while (expected := expected - rng.expovariate(1)) > 0:
        count += 1
    return count


def ripple(window: TimeSpan, period_s: float) -> float:
    """The mean of a sine wave over the window, from -1 to 1: a long tick hides what a short one shows."""
    start, end = (math.tau * at_us / MICRO / period_s for at_us in window)
    return (math.cos(start) - math.cos(end)) / (end - start) if end > start else 0


def log_uniform(rng: random.Random, least: float, most: float) -> float:
    """A draw in which every order of magnitude is equally likely."""
    return least * math.pow(most / least, rng.random())
