"""An H100's clock, power and heat. The figures are plausible, and not fitted to a measurement."""

import math
import random

from rackpulse.simulator.spells import Effort

TOP_MHZ, IDLE_MHZ = 1980, 345
TOP_LIMIT_W = 700
SLOWDOWN_C = 87
_IDLE_W, _HELD_W, _SPINNING_W = 70, 115, 25
_STALLED_SHARE = 0.3
"""Of a kernel's power, what it draws even while it gets nothing done."""
_HEAT_LAG_S = 25


class Chip:
    """No two draw the same power for the same work, or are cooled equally well."""

    def __init__(self, chance: random.Random, index: int) -> None:
        self._leak = chance.gauss(1, 0.025)
        self._ambient_c = chance.uniform(24, 30)
        self._c_per_w = chance.uniform(0.052, 0.062) + 0.008 * (index % 2)  # Odd ones get used air.
        self.temp_c = self._ambient_c + self._c_per_w * _IDLE_W

    def clock_share(self, computing_w: float, limit_w: float) -> float:
        """Of the top clock, in kernels. Voltage follows the clock, so power goes with its square."""
        return min(math.sqrt((limit_w / self._leak - _HELD_W) / (computing_w - _HELD_W)), 1)

    def power_w(self, effort: Effort, computing_w: float, clock_share: float, *, is_held: bool) -> float:
        if not is_held:
            return _IDLE_W * self._leak
        work = _STALLED_SHARE * effort.computing + (1 - _STALLED_SHARE) * effort.useful
        dynamic_w = (computing_w - _HELD_W) * work * clock_share**2 + _SPINNING_W * effort.spinning
        return (_HELD_W + dynamic_w) * self._leak

    def limit_w_for(self, computing_w: float, clock_share: float) -> float:
        return self.power_w(Effort(1, 1), computing_w, clock_share, is_held=True)

    def warm(self, power_w: float, elapsed_s: float, *, is_badly_cooled: bool) -> None:
        goal_c = self._ambient_c + self._c_per_w * power_w * (4 if is_badly_cooled else 1)
        self.temp_c += (goal_c - self.temp_c) * -math.expm1(-elapsed_s / _HEAT_LAG_S)
        self.temp_c = min(self.temp_c, SLOWDOWN_C)
