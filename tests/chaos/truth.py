"""What the machines of a run measure, as formulas of a sample's number, and their own record of it."""

import json
from dataclasses import dataclass

TICK_S = 0.2
PER_MACHINE = 10**7
"""A sample's mark is its machine's index times this, plus its number."""


def counter(number):
    """Every increase is different, so one that is out of place shows."""
    return number * number + 7 * number


def is_hot(number):
    return 40 <= number % 100 < 60


@dataclass
class Taken:
    number: int
    boot: int
    ts_us: int
    is_spooled: bool = False
    """Otherwise the spool refused it, or the agent was killed at about that moment."""


def read_journal(path):
    """By number."""
    taken = {}
    for line in path.read_text().split("\n")[:-1] if path.exists() else ():
        match json.loads(line):
            case ["taken", number, boot, ts_us]:
                taken[number] = Taken(number, boot, ts_us)
            case ["spooled", number]:
                taken[number].is_spooled = True
    return taken
