"""A simulated H100, whole or cut up by MIG."""

import random

from rackpulse.model import Event, GpuInventory, GpuProcessReading, GpuReading, MigReading
from rackpulse.model.readings import MICRO, MILLI
from rackpulse.model.xids import find_xid, short_pci_address
from rackpulse.simulator.workload import GIB, Moment, jittered

NVLINKS = 18
_MEMORY_BYTES = 81_559 * 2**20
_IDLE, _POWER_CAP, _TOO_HOT = 0x1, 0x4, 0x20
# Each GPU instance's id, profile, SMs and memory.
_INSTANCES = [(2, "3g.40gb", 60, 40), (3, "2g.20gb", 32, 20), (9, "1g.10gb", 16, 10), (10, "1g.10gb", 16, 10)]
_IN_USE = _INSTANCES[:3]
_MEMORY_FAULT = [
    (48, "An uncorrectable double bit error was simulated"),
    (63, "A simulated row is marked for remapping"),
    (94, "pid={pid}, name=python3, A simulated contained error"),
]


class Card:
    def __init__(self, chance: random.Random, index: int, *, has_mig: bool) -> None:
        self._chance, self._index, self._has_mig = chance, index, has_mig
        self.facts = GpuInventory(
            f"GPU-simulated-{chance.getrandbits(64):016x}",
            str(index),
            name="Simulated H100 80GB",
            pci=f"0000:{0x18 + 0x18 * index:02x}:00.0",
            compute_capability="9.0",
            numa_node=index // 4,
            nvlinks=None if has_mig else NVLINKS,
            nvlink_domain_state="joined",
            nvlink_domain_bandwidth="full",
        )
        self.runs_hot = False
        self.memory_fails_at_us: int | None = None
        self._pcie_replays = chance.randint(40, 120)
        self._energy_mj = self._nvlink_bytes = self._power_capped_ns = self._heat_capped_ns = 0
        self._uncorrected = 0

    def events(self, now: Moment) -> list[Event]:
        """Ask before the reading, which shows what they did."""
        if self.memory_fails_at_us is None or now.ts_us < self.memory_fails_at_us:
            return []
        self.memory_fails_at_us, self._uncorrected = None, 1
        prefix = f"NVRM: Xid (PCI:{short_pci_address(self.facts.pci or '')}):"
        lines = [f"{prefix} {code}, {text.format(pid=now.share.pgid)}" for code, text in _MEMORY_FAULT]
        events = [event for n, line in enumerate(lines) if (event := find_xid(line, now.ts_us - 3 + n))]
        for event in events:
            event.device, event.uuid = self.facts.device, self.facts.uuid
        return events

    def reading(self, now: Moment) -> GpuReading:
        activity = jittered(self._chance, now.load)
        is_too_hot, is_capped = self.runs_hot and activity > 0.5, activity > 0.98
        work = activity * (0.65 if is_too_hot else 1)
        temp_c = self._chance.randint(86, 88) if is_too_hot else round(29 + self._index + 38 * activity)
        power_mw = round((70 + 630 * work) * MILLI)
        self._energy_mj += power_mw * now.elapsed_us // MICRO
        self._power_capped_ns += now.elapsed_us * 1000 * (is_capped and not is_too_hot)
        self._heat_capped_ns += now.elapsed_us * 1000 * is_too_hot
        reading = GpuReading(
            now.clock_us,
            self.facts.uuid,
            self.facts.device,
            state="ok",
            mem_used_bytes=round(0.95 * now.share.load * _MEMORY_BYTES),
            mem_total_bytes=_MEMORY_BYTES,
            temp_c=temp_c,
            mem_temp_c=temp_c + 4,
            temp_margin_c=86 - temp_c,
            power_mw=power_mw,
            power_limit_mw=700 * MILLI,
            energy_mj=self._energy_mj,
            sm_clock_mhz=1290 if is_too_hot else 1980 if activity else 345,
            sm_clock_top_mhz=1980,
            mem_clock_mhz=2619,
            held_back_bits=_TOO_HOT if is_too_hot else _POWER_CAP if is_capped else 0 if activity else _IDLE,
            power_capped_ns=self._power_capped_ns,
            heat_capped_ns=self._heat_capped_ns,
            ecc_corrected=0,
            ecc_uncorrected=self._uncorrected,
            pcie_replays=self._pcie_replays,
            pcie_gen=5,
            pcie_gen_top=5,
            pcie_width=16,
            pcie_width_top=16,
            processes=len(self.holders(now)),
        )
        reading.reserved = bool(now.share.job) * (len(_IN_USE) if self._has_mig else 1)
        if self._has_mig:  # Such a card tells nothing of its busy time, its links or its rows.
            reading.mig_instances = len(_INSTANCES)
            reading.mem_used_bytes = sum(holder.gpu_mem_bytes or 0 for holder in self.holders(now))
            return reading
        reading.job_id, reading.run = now.share.ids
        self._nvlink_bytes += round(work * 60_000 * now.elapsed_us)
        reading.util_pct, reading.mem_util_pct = round(100 * activity), round(45 * work)
        reading.sm_active_bp, reading.tensor_active_bp = round(8800 * activity), round(5200 * work)
        reading.nvlinks_up, reading.nvlink_replays, reading.nvlink_crc_errors = NVLINKS, 0, 0
        reading.nvlink_tx_bytes = reading.nvlink_rx_bytes = self._nvlink_bytes
        reading.rows_remapped_uncorrected = reading.remap_pending = self._uncorrected
        reading.rows_remapped_corrected = reading.remap_failed = 0
        return reading

    def instances(self, now: Moment) -> list[MigReading]:
        used_bytes = {holder.gpu_instance: holder.gpu_mem_bytes for holder in self.holders(now)}
        return [
            MigReading(
                now.clock_us,
                self.facts.uuid,
                instance,
                self.facts.device,
                profile=profile,
                mig_uuids=f"MIG-{self.facts.uuid[4:]}-{instance}",
                sms=sms,
                mem_used_bytes=used_bytes.get(instance, 0),
                mem_total_bytes=memory_gb * 10**9,
                sm_active_bp=round(8000 * jittered(self._chance, now.load)) if instance in used_bytes else 0,
                job_id=now.share.ids[0] if instance in used_bytes else None,
                run=now.share.ids[1] if instance in used_bytes else None,
            )
            for instance, profile, sms, memory_gb in (_INSTANCES if self._has_mig else ())
        ]

    def holders(self, now: Moment) -> list[GpuProcessReading]:
        job = now.share
        shares: list[tuple[int | None, float]] = [(None, 0.95 * job.load * _MEMORY_BYTES)]
        if self._has_mig:
            shares = [(instance, 0.85 * memory_gb * GIB) for instance, _, _, memory_gb in _IN_USE]
        return [
            GpuProcessReading(
                now.clock_us,
                self.facts.uuid,
                job.pgid + 1 + self._index * len(shares) + number,
                instance,
                self.facts.device,
                name="vllm" if self._has_mig else "python3",
                user=job.user,
                pgid=job.pgid,
                gpu_mem_bytes=round(share_bytes),
            )
            for number, (instance, share_bytes) in enumerate(shares if job.load else ())
        ]
