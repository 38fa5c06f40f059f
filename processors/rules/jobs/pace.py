"""How fast a job goes. Ranks exchange the same data in every training step, so traffic shows the speed."""

from itertools import accumulate
from statistics import fmean

import msgspec

_RECENT_STEPS = 6
"""Training steps do not line up with our ten seconds, so the traffic of one step can be 20% off."""


class MovingMean(msgspec.Struct, array_like=True):
    """A mean that follows the last five minutes or so of work."""

    mean: float = 0
    steps: int = 0

    def learn(self, value: float) -> None:
        self.steps = min(self.steps + 1, 30)
        self.mean += (value - self.mean) / self.steps

    def change(self, value: float | None) -> float | None:
        """How far the value is from the mean, as a share of it. None until the mean is reliable."""
        return value / self.mean - 1 if value is not None and self.steps >= 4 and self.mean > 0 else None


class Pace(msgspec.Struct):
    recent: list[tuple[int, float]] = []
    """The start time and the traffic of each of the last steps of work."""
    usual: MovingMean = msgspec.field(default_factory=MovingMean)
    """The mean traffic of the steps before the recent ones."""

    def take(self, start_us: int, traffic_mbps: float, is_usual: bool) -> None:
        self.recent.append((start_us, traffic_mbps))
        if len(self.recent) > _RECENT_STEPS:
            _, oldest_mbps = self.recent.pop(0)
            if is_usual:
                self.usual.learn(oldest_mbps)

    def take_back(self) -> None:
        del self.recent[-1:]

    def slowed_pct(self) -> float | None:
        change = self.usual.change(fmean(mbps for _, mbps in self.recent)) if self.recent else None
        return None if change is None else -100 * change

    def slow_since_us(self, least_pct: float) -> int:
        """When the slowdown began: the start of the trailing steps that together lack the most traffic."""
        starts_us, rates_mbps = zip(*reversed(self.recent), strict=True)
        lacking = list(accumulate(self.usual.mean * (1 - least_pct / 100) - mbps for mbps in rates_mbps))
        return int(starts_us[lacking.index(max(lacking))])
