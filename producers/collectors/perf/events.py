"""The types with which `encodings` says what to count."""

from typing import NamedTuple

from rackpulse.producers.runtime.health import CollectionError

CORE_PMU = r"cpu|cpu_core|armv[89]_\w+"
GENERIC_PMU = ""  # The kernel translates these events for any CPU. They have no entry in sysfs.
# A group with this field counts `unhalted_ns` in TSC ticks, and converts it at their rate.
TSC_TICKS = "tsc_ticks"


class PerfEvent(NamedTuple):
    terms: dict[str, int]  # By their names in the PMU's `format` folder.
    adds: dict[str, int]  # What one count adds to each field of the reading.


class EventGroup(NamedTuple):
    """Events that are counted together, so that their ratios are exact. They must all fit the counters."""

    what: str
    pmu: str  # A pattern for the PMU's name. For uncore events, all units that match are summed.
    events: list[PerfEvent]
    driver: str = ""  # The kernel module of an uncore PMU.
    since_linux: tuple[int, ...] = ()

    @property
    def is_uncore(self) -> bool:
        return bool(self.driver)

    @property
    def fields(self) -> set[str]:
        return {field for event in self.events for field in event.adds} - {TSC_TICKS}


Encoding = list[EventGroup | CollectionError]  # What a CPU model counts, and why it does not count the rest.
