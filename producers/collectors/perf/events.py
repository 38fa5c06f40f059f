"""The words in which `encodings` says what to count."""

from typing import NamedTuple

from rackpulse.producers.runtime.health import Gap

CORE_PMU = r"cpu|cpu_core|armv[89]_\w+"
GENERIC_PMU = ""
"""Stands for the events that the kernel itself translates for any processor. Sysfs has no entry for it."""
TSC_TICKS = "tsc_ticks"
"""In a group that counts these, `unhalted_ns` is counted in such ticks too, and converted at their rate."""


class Event(NamedTuple):
    terms: dict[str, int]
    """By their names in the PMU's `format`."""
    adds: dict[str, int]
    """What one count adds to each of the readings' fields."""


class Group(NamedTuple):
    """Events counted at the same moments, so that their ratios are exact. They must fit the counters."""

    what: str
    pmu: str
    """A pattern for the PMU's name. Outside the cores, all units that match are summed."""
    events: list[Event]
    driver: str = ""
    """The kernel module of a PMU outside the cores."""
    since_linux: tuple[int, ...] = ()

    @property
    def is_uncore(self) -> bool:
        return bool(self.driver)

    @property
    def fields(self) -> set[str]:
        return {field for event in self.events for field in event.adds} - {TSC_TICKS}


Encoding = list[Group | Gap]
"""What a processor counts, and why it does not count the rest."""
