"""ClusterKit's units, in its report and in its matrix."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rackpulse.model.checks import Summary, Test

SOURCE = "clusterkit"


class Unit(NamedTuple):
    test: Test
    name: str | None = None
    """None if rackpulse stores the test in this unit."""
    per_ours: float = 1
    """How many of this unit make one of the stored unit."""

    def note_in(self, summary: Summary) -> None:
        """Note this unit in the summary, so that the report also shows the file's own figures."""
        if self.name:
            summary.given_unit, summary.given_per_unit = self.name, self.per_ours


_BANDWIDTHS = {
    "MB": Unit("bandwidth", "MB/s", 1e9 / 8 / 1e6),
    "MiB": Unit("bandwidth", "MiB/s", 1e9 / 8 / 2**20),
    "GB": Unit("bandwidth", "GB/s", 1 / 8),
    "Gb": Unit("bandwidth"),
}
UNITS = {
    **{f"{amount}/{second}": unit for amount, unit in _BANDWIDTHS.items() for second in ("s", "sec")},
    **dict.fromkeys(["usec", "usecs", "us"], Unit("latency")),
}


def assumptions(units: Iterable[Unit], *, states_directions: bool = False) -> Iterator[str]:
    bandwidths = {unit.name for unit in units if unit.test == "bandwidth"}
    for name, size in (("MB", "10^6"), ("GB", "10^9")):
        if f"{name}/s" in bandwidths:
            yield f"ClusterKit's {name} is taken as {size} bytes."
    if bandwidths and not states_directions:
        yield "The bandwidth is taken as that of both directions together, which is ClusterKit's default."
