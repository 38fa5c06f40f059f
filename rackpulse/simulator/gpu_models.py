"""The GPU models that the simulator knows.

The power of a spinning card is from public reports of hangs, except the A4000's. The other figures are
plausible, and are not fitted to a measurement.
"""

from typing import NamedTuple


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
    """Whether it reports SM, tensor and DRAM activity, as Hopper and later data-centre cards do."""
    is_integrated: bool = False
    """It shares the host's memory, so it reports no power limit, and a memory activity of 0%."""


H100 = GpuModel("H100 80GB", "9.0", 81_559, 700, 70, 115, 140, nvlinks=18, reports_activity=True)
L40S = GpuModel("L40S", "8.9", 46_068, 350, 35, 80, 97)
A4000 = GpuModel("RTX A4000", "8.6", 16_376, 140, 15, 40, 62)
T4 = GpuModel("T4", "7.5", 15_360, 70, 10, 28, 41)
GB10 = GpuModel("GB10", "12.1", 122_570, 90, 4, 11, 15, is_integrated=True)
