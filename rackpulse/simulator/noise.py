"""Random noise for simulated readings."""

import math
import random

_MANY = 30


def jittered(rng: random.Random, share: float) -> float:
    return min(share * rng.gauss(1, 0.03), 1)


def poisson(rng: random.Random, expected: float) -> int:
    if expected > _MANY:
        return max(round(rng.gauss(expected, math.sqrt(expected))), 0)
    count = 0
    while (expected := expected - rng.expovariate(1)) > 0:
        count += 1
    return count


def log_uniform(rng: random.Random, least: float, most: float) -> float:
    """A draw in which every order of magnitude is equally likely."""
    return least * math.pow(most / least, rng.random())
