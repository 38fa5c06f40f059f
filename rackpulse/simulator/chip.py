"""The GPU models that the simulator knows, and a chip's clock, power and heat.

The power of a spinning GPU is from public reports of hangs, except the A4000's and the MI300X's.
The other figures are plausible, and are not fitted to a measurement.
"""

import math
import random
from typing import NamedTuple

from rackpulse.simulator.slowdowns import Activity

TOP_MHZ, IDLE_MHZ = 1980, 345
SLOWDOWN_C = 87
_STALLED_SHARE = 0.3
"""The share of its power that a kernel draws even while it gets nothing done."""
_HEAT_LAG_S = 25


class GpuModel(NamedTuple):
    name: str
    compute_capability: str
    memory_mib: int
    limit_w: int
    idle_w: float
    held_w: float
    """Its power while a process has it open and runs nothing."""
    spinning_w: float
    """Its power while it waits in a collective."""
    nvlinks: int = 0
    reports_activity: bool = False
    """Whether it reports SM, tensor and DRAM activity, as Hopper and later data-centre GPUs do."""
    is_integrated: bool = False
    """It shares the host's memory, so it reports no power limit, and a memory activity of 0%."""


H100 = GpuModel("H100 80GB", "9.0", 81_559, 700, 70, 115, 140, nvlinks=18, reports_activity=True)
L40S = GpuModel("L40S", "8.9", 46_068, 350, 35, 80, 97)
A4000 = GpuModel("RTX A4000", "8.6", 16_376, 140, 15, 40, 62)
T4 = GpuModel("T4", "7.5", 15_360, 70, 10, 28, 41)
GB10 = GpuModel("GB10", "12.1", 122_570, 90, 4, 11, 15, is_integrated=True)
MI300X = GpuModel("Instinct MI300X", "gfx942", 196_592, 750, 124, 160, 200, nvlinks=7)


class Chip:
    """No two chips draw the same power for the same work, or are cooled equally well.

    `computing_w` is what a job's kernels would draw on an H100. Other models scale it to their limit.
    """

    def __init__(self, rng: random.Random, index: int, model: GpuModel) -> None:
        self._model, self._leak = model, rng.gauss(1, 0.025)
        self._ambient_c = rng.uniform(24, 30)
        c_per_w = rng.uniform(0.052, 0.062) + 0.008 * (index % 2)  # Odd GPUs sit behind even ones.
        self._c_per_w = c_per_w * H100.limit_w / model.limit_w
        self.temp_c = self._ambient_c + self._c_per_w * model.idle_w

    def clock_share(self, computing_w: float, limit_w: float | None = None) -> float:
        """The share of the top clock that the limit allows. Power goes with the square of the clock."""
        room_w = (limit_w or self._model.limit_w) / self._leak - self._model.held_w
        return min(math.sqrt(room_w / self._dynamic_w(computing_w)), 1)

    def power_w(self, activity: Activity, computing_w: float, clock_share: float, *, is_held: bool) -> float:
        model = self._model
        if not is_held:
            return model.idle_w * self._leak
        work = _STALLED_SHARE * activity.computing + (1 - _STALLED_SHARE) * activity.useful
        work_w = self._dynamic_w(computing_w) * work * clock_share**2
        return (model.held_w + work_w + (model.spinning_w - model.held_w) * activity.spinning) * self._leak

    def limit_w_for(self, computing_w: float, clock_share: float) -> float:
        return self.power_w(Activity(1, 1), computing_w, clock_share, is_held=True)

    def warm(self, power_w: float, elapsed_s: float, *, is_badly_cooled: bool) -> None:
        goal_c = self._ambient_c + self._c_per_w * power_w * (4 if is_badly_cooled else 1)
        self.temp_c += (goal_c - self.temp_c) * -math.expm1(-elapsed_s / _HEAT_LAG_S)
        self.temp_c = min(self.temp_c, SLOWDOWN_C)

    def _dynamic_w(self, computing_w: float) -> float:
        model = self._model
        return (computing_w - H100.held_w) * (model.limit_w - model.held_w) / (H100.limit_w - H100.held_w)
