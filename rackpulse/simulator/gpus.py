"""Simulated GPUs: NVIDIA's, whole or divided by MIG, and AMD's."""

import random

from msgspec import Struct
from msgspec.structs import replace

from rackpulse.model import GpuInventory, GpuProcessReading, GpuReading, MigReading
from rackpulse.model.gpus.vendors import AMD_PREFIX
from rackpulse.model.readings.gpu import NO_WORK, POWER_CAP
from rackpulse.model.units import MILLI
from rackpulse.simulator.allocations import SimulatedRank
from rackpulse.simulator.chip import IDLE_MHZ, SLOWDOWN_C, TOP_MHZ, Chip, GpuModel
from rackpulse.simulator.noise import jittered
from rackpulse.simulator.timeline import HOUR_S, CounterSet, Moment, StateTimeline, TimeSpan
from rackpulse.simulator.workload import GIB, TRAINING

APPLICATION_CLOCKS, TOO_HOT, POWER_BRAKE = 0x2, 0x20, 0x88  # NVML's throttle reasons.
_CLOCK_STEP_MHZ = 15
# Each GPU instance's id, profile, SMs and memory.
_INSTANCES = [(2, "3g.40gb", 60, 40), (3, "2g.20gb", 32, 20), (9, "1g.10gb", 16, 10), (10, "1g.10gb", 16, 10)]
_IN_USE = _INSTANCES[:3]
_ONLY_FROM_NVML = (
    *("recovery_action", "rows_remapped_corrected", "rows_remapped_uncorrected", "remap_pending"),
    *("nvlink_fabric", "nvlink_recoveries", "nvlink_replays", "nvlink_crc_errors"),
)
_ONLY_FROM_AMDGPU = (
    *("ecc_deferred", "pages_retired", "retirement_pending"),
    *("xgmi_corrected_errors", "xgmi_uncorrected_errors"),
)


class GpuState(Struct, frozen=True):
    power_limit_w: float
    nvlinks_up: int
    is_present: bool = True
    """Whether the driver found it at the boot."""
    is_lost: bool = False
    is_badly_cooled: bool = False
    clock_share: float = 1
    """The share of the top clock that is left while `held_back_bits` are set."""
    held_back_bits: int = 0
    pcie_width: int = 16
    nvlink_fabric: str = "ok"
    remap_pending: bool = False
    remap_failed: bool = False
    recovery_action: str = "none"


class SimulatedGpu:
    def __init__(self, rng: random.Random, index: int, model: GpuModel, *, has_mig: bool) -> None:
        self.model, self._memory_bytes = model, model.memory_mib * 2**20
        self._rng, self.index, self._has_mig = rng, index, has_mig
        self.facts = GpuInventory(
            f"GPU-simulated-{rng.getrandbits(64):016x}",
            str(index),
            name=f"Simulated {model.name}",
            pci=f"0000:{0x18 + 0x18 * index:02x}:00.0",
            compute_capability=model.compute_capability,
            numa_node=index // 4,
            nvlinks=None if has_mig else model.nvlinks or None,
            nvlink_domain_state="joined" if model.nvlinks else None,
            nvlink_domain_bandwidth="full" if model.nvlinks else None,
        )
        self.chip = Chip(rng, index, model)
        self.states = StateTimeline(GpuState(model.limit_w, model.nvlinks))
        self.counters = CounterSet(rng)
        self.lifetime = CounterSet(rng)
        """The counts that outlast a reboot."""
        self.counters.counts["pcie_replays"] = rng.randint(40, 120)
        self._sm_share = rng.gauss(0.95, 0.005)

    def add_old_errors(self) -> None:
        """Start with high error counters, and add a harmless error now and then."""
        old = self._rng.randint
        self.counters.counts.update(
            pcie_replays=old(0, 50_000),
            ecc_corrected=old(0, 5000),
            ecc_uncorrected=old(0, 1),
            nvlink_crc_errors=old(0, 9000),
            nvlink_replays=old(0, 300),
        )
        self.lifetime.counts.update(rows_remapped_corrected=old(0, 4), rows_remapped_uncorrected=old(0, 2))
        self.counters.grow(TimeSpan(0), pcie_replays=6 / HOUR_S, ecc_corrected=1 / HOUR_S)

    def reading(self, now: Moment, rank: SimulatedRank) -> GpuReading:
        """Call it on every tick, since it also advances the counters."""
        self.counters.advance(now.tick)
        self.lifetime.advance(now.tick)
        if (state := self.states.at(now.at_us)).is_lost:
            reading = GpuReading(now.uptime_us, self.facts.uuid, self.facts.device, state="lost")
        else:
            reading = self._measure(now, rank, state)
        reading.reserved = bool(rank.job) * (len(_IN_USE) if self._has_mig else 1)
        if rank.job and not self._has_mig:
            reading.job_id, reading.run = rank.job.job_id, 0
        return reading

    def _measure(self, now: Moment, rank: SimulatedRank, state: GpuState) -> GpuReading:
        rng, counts, held = self._rng, self.counters.counts, self._processes_memory(rank)
        reading = GpuReading(
            now.uptime_us,
            self.facts.uuid,
            self.facts.device,
            state="ok",
            mem_used_bytes=sum(held_bytes for _, held_bytes in held),
            mem_total_bytes=self._memory_bytes,
            sm_clock_top_mhz=TOP_MHZ,
            mem_clock_mhz=2619,
            ecc_corrected=counts["ecc_corrected"],
            ecc_uncorrected=counts["ecc_uncorrected"],
            recovery_action=state.recovery_action,
            pcie_replays=counts["pcie_replays"],
            pcie_gen=5 if rank.has_process else 1,
            pcie_gen_top=5,
            pcie_width=state.pcie_width,
            pcie_width_top=16,
            nvlink_fabric=state.nvlink_fabric if self.model.nvlinks else None,
            processes=len(held),
        )
        self._add_power(reading, now, rank, state)
        if self._has_mig:  # Under MIG, NVML reports no busy time, NVLinks or remapped rows.
            reading.mig_instances = len(_INSTANCES)
            return reading
        mean, latest, noise = rank.mean, rank.latest, rng.gauss(1, 0.015)
        busy = latest.computing + latest.spinning
        reading.util_pct = round(100 * min(max(busy + (1 - busy) * busy * rng.gauss(0, 0.3), 0), 1))
        reading.mem_util_pct = 0 if self.model.is_integrated else round(50 * jittered(rng, latest.useful))
        if self.model.reports_activity:
            # A collective uses few SMs.
            sms = (self._sm_share * mean.computing + 0.12 * mean.spinning) * noise
            reading.sm_active_bp = round(10_000 * min(sms, 1))
            reading.tensor_active_bp = round(5800 * mean.useful * noise)
            reading.dram_active_bp = round(3500 * mean.useful * noise)
        if self.model.nvlinks:
            if rank.job and len(rank.job.gpus) > 1:
                sent = rank.job.profile.nvlink_bytes_per_s * mean.traffic * now.elapsed_s
                counts["nvlink_bytes"] += round(sent * noise)
            reading.nvlink_tx_bytes = reading.nvlink_rx_bytes = counts["nvlink_bytes"]
            reading.nvlinks_up, reading.nvlink_recoveries = state.nvlinks_up, counts["nvlink_recoveries"]
            reading.nvlink_replays = counts["nvlink_replays"]
            reading.nvlink_crc_errors = counts["nvlink_crc_errors"]
        reading.rows_remapped_corrected = self.lifetime.counts["rows_remapped_corrected"]
        reading.rows_remapped_uncorrected = self.lifetime.counts["rows_remapped_uncorrected"]
        reading.remap_pending, reading.remap_failed = int(state.remap_pending), int(state.remap_failed)
        return reading

    def instances(self, now: Moment, rank: SimulatedRank) -> list[MigReading]:
        used_bytes, busy = dict(self._processes_memory(rank)), rank.mean.computing
        return [
            MigReading(
                now.uptime_us,
                self.facts.uuid,
                instance,
                self.facts.device,
                profile=profile,
                mig_uuids=f"MIG-{self.facts.uuid[4:]}-{instance}",
                sms=sms,
                mem_used_bytes=used_bytes.get(instance, 0),
                mem_total_bytes=memory_gb * 10**9,
                sm_active_bp=round(8800 * jittered(self._rng, busy)) if instance in used_bytes else 0,
                job_id=rank.job.job_id if rank.job and instance in used_bytes else None,
                run=0 if instance in used_bytes else None,
            )
            for instance, profile, sms, memory_gb in (_INSTANCES if self._has_mig else ())
        ]

    def processes(self, now: Moment, rank: SimulatedRank) -> list[GpuProcessReading]:
        if not rank.job or self.states.at(now.at_us).is_lost:
            return []
        held = self._processes_memory(rank)
        return [
            GpuProcessReading(
                now.uptime_us,
                self.facts.uuid,
                rank.job.pgid + 1 + self.index * len(held) + number,
                instance,
                self.facts.device,
                name="vllm" if self._has_mig else "python3",
                user=rank.job.profile.user,
                pgid=rank.job.pgid,
                gpu_mem_bytes=held_bytes,
            )
            for number, (instance, held_bytes) in enumerate(held)
        ]

    def _processes_memory(self, rank: SimulatedRank) -> list[tuple[int | None, int]]:
        """Each process's GPU instance and memory."""
        if not rank.job or not rank.has_process:
            return []
        if self._has_mig:
            return [(instance, round(0.85 * memory_gb * GIB)) for instance, _, _, memory_gb in _IN_USE]
        return [(None, round(0.95 * rank.job.profile.load * self._memory_bytes))]

    def _add_power(self, reading: GpuReading, now: Moment, rank: SimulatedRank, state: GpuState) -> None:
        chip, rng, counts = self.chip, self._rng, self.counters.counts
        computing_w = (rank.job.profile if rank.job else TRAINING).computing_w
        capped_share = chip.clock_share(computing_w, state.power_limit_w)
        share = min(capped_share, state.clock_share)
        mean_w = chip.power_w(rank.mean, computing_w, share, is_held=rank.has_process) * rng.gauss(1, 0.01)
        latest_w = chip.power_w(rank.latest, computing_w, share, is_held=rank.has_process)
        chip.warm(mean_w, now.elapsed_s, is_badly_cooled=state.is_badly_cooled)

        # A power brake or set clocks always throttle, heat only while the GPU works, and the power cap only
        # during kernels.
        is_hot = state.held_back_bits == TOO_HOT and rank.latest.computing > 0
        is_capped = share == capped_share < 1
        clock_mhz, bits = (TOP_MHZ, 0) if rank.has_process else (IDLE_MHZ, NO_WORK)
        if state.held_back_bits in (POWER_BRAKE, APPLICATION_CLOCKS):
            clock_mhz, bits = min(clock_mhz, round(share * TOP_MHZ)), state.held_back_bits
        elif is_hot or (is_capped and rng.random() < rank.latest.computing):
            steps = round(share * TOP_MHZ * rng.gauss(1, 0.015) / _CLOCK_STEP_MHZ)
            clock_mhz, bits = min(steps * _CLOCK_STEP_MHZ, TOP_MHZ), TOO_HOT if is_hot else POWER_CAP

        counts["energy_mj"] += round(mean_w * MILLI * now.elapsed_s)
        counts["power_capped_ns"] += round(1000 * now.elapsed_us * min(rank.mean.computing, 1) * is_capped)
        counts["heat_capped_ns"] += 1000 * now.elapsed_us * is_hot
        temp_c = round((SLOWDOWN_C if is_hot else chip.temp_c) + rng.gauss(0, 0.5))
        reading.temp_c, reading.mem_temp_c = temp_c, temp_c + 4
        reading.temp_margin_c = SLOWDOWN_C - 2 - temp_c
        reading.power_mw = round(latest_w * rng.gauss(1, 0.025) * MILLI)
        reading.power_limit_mw = None if self.model.is_integrated else round(state.power_limit_w) * MILLI
        reading.energy_mj, reading.sm_clock_mhz, reading.held_back_bits = counts["energy_mj"], clock_mhz, bits
        reading.power_capped_ns, reading.heat_capped_ns = counts["power_capped_ns"], counts["heat_capped_ns"]


class SimulatedAmdGpu(SimulatedGpu):
    """It behaves like the others, but reports only what amdgpu does."""

    def __init__(self, rng: random.Random, index: int, model: GpuModel, *, has_mig: bool) -> None:
        super().__init__(rng, index, model, has_mig=has_mig)
        self.facts.uuid = self.facts.uuid.replace("GPU-", AMD_PREFIX)
        self.facts.nvlink_domain_state = self.facts.nvlink_domain_bandwidth = None

    def _measure(self, now: Moment, rank: SimulatedRank, state: GpuState) -> GpuReading:
        reading = super()._measure(now, rank, state)
        return replace(
            reading,
            **dict.fromkeys(_ONLY_FROM_NVML),
            **{name: self.counters.counts[name] for name in _ONLY_FROM_AMDGPU},
            held_back_bits=(reading.held_back_bits or 0) & ~NO_WORK,
        )
