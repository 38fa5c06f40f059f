"""A simulated AMD card. It works as the others do, and reports only what amdgpu does."""

import random

from msgspec.structs import replace

from rackpulse.model import GpuReading
from rackpulse.model.gpus.vendors import AMD_PREFIX
from rackpulse.model.readings.gpu import NO_WORK
from rackpulse.simulator.allocations import SimulatedRank
from rackpulse.simulator.cards import SimulatedGpu
from rackpulse.simulator.chip import GpuModel
from rackpulse.simulator.timeline import Moment

_ONLY_FROM_NVML = dict.fromkeys(
    [
        *("recovery_action", "rows_remapped_corrected", "rows_remapped_uncorrected", "remap_pending"),
        *("nvlink_fabric", "nvlink_recoveries", "nvlink_replays", "nvlink_crc_errors"),
    ]
)
_ONLY_FROM_AMDGPU = (
    *("ecc_deferred", "pages_retired", "retirement_pending"),
    *("xgmi_corrected_errors", "xgmi_uncorrected_errors"),
)


class SimulatedAmdGpu(SimulatedGpu):
    def __init__(self, rng: random.Random, index: int, model: GpuModel, *, has_mig: bool) -> None:
        super().__init__(rng, index, model, has_mig=has_mig)
        self.facts.uuid = self.facts.uuid.replace("GPU-", AMD_PREFIX)
        self.facts.nvlink_domain_state = self.facts.nvlink_domain_bandwidth = None

    def reading(self, now: Moment, rank: SimulatedRank) -> GpuReading:
        reading = super().reading(now, rank)
        if reading.state == "lost":
            return reading
        return replace(
            reading,
            **_ONLY_FROM_NVML,
            **{name: self.counters.counts[name] for name in _ONLY_FROM_AMDGPU},
            held_back_bits=(reading.held_back_bits or 0) & ~NO_WORK,
        )
