"""A simulated node, which sends what a real agent would."""

import random
from itertools import permutations
from typing import Literal

from rackpulse.model import InferenceReading, Inventory, Link, LogLine, ProcessReading, Sample, SourceReading
from rackpulse.model.readings import MILLI
from rackpulse.simulator.cards import NVLINKS, Card
from rackpulse.simulator.host import Host, job_memory_bytes
from rackpulse.simulator.ports import Port
from rackpulse.simulator.workload import Moment, Workload, jittered

Kind = Literal["h100", "mig", "cpu"]
_CARDS_AND_PORTS = {"h100": (8, 8), "mig": (4, 1), "cpu": (0, 1)}
_PROGRAMS = {"h100": "python3", "mig": "vllm", "cpu": "solver"}
_SLOW_TICK_MS = 10_000


class SimulatedNode:
    def __init__(self, name: str, kind: Kind, seed: int, boot_us: int, *, is_always_busy: bool) -> None:
        self._name, self._kind, self._boot_us = name, kind, boot_us
        self._chance = chance = random.Random(f"{seed}/{name}")
        card_count, port_count = _CARDS_AND_PORTS[kind]
        self._workload = Workload(chance, boot_us, is_always_busy=is_always_busy)
        self._host = Host(chance, has_cards=bool(card_count))
        self.cards = [Card(chance, index, has_mig=kind == "mig") for index in range(card_count)]
        self.ports = [
            Port(chance, index, is_for_storage=index == port_count) for index in range(port_count + 1)
        ]
        self._previous: Moment | None = None

    def sample(self, ts_us: int, tick_ms: int) -> Sample:
        now, previous = self._workload.advance(ts_us), self._previous
        self._previous, slow_tick_ms = now, max(tick_ms, _SLOW_TICK_MS)
        sample = Sample(
            node=self._name,
            ts_us=ts_us,
            tick_ms=tick_ms,
            slow_tick_ms=slow_tick_ms,
            boot_id=f"simulated-{self._boot_us}",
            origin="simulated",
            events=[event for card in self.cards for event in card.events(now)],
            cpu=[self._host.cpu(now)],
            gpu=[card.reading(now) for card in self.cards],
            nic=[port.reading(now) for port in self.ports],
        )
        if previous is None:
            sample.inventory = self._inventory()
            sample.logs.append(
                LogLine(ts_us, "agent", f"INFO Simulating {self._name}: none of this was measured")
            )
        if previous is None or previous.ts_us // (slow_tick_ms * 1000) != ts_us // (slow_tick_ms * 1000):
            self._add_slow_readings(sample, now)
        return sample

    def _add_slow_readings(self, sample: Sample, now: Moment) -> None:
        host, job = self._host, now.job
        sample.disk, sample.filesystem, sample.sensor = (
            [host.disk(now)],
            host.filesystems(now),
            host.sensors(now),
        )
        sample.mig = [instance for card in self.cards for instance in card.instances(now)]
        sample.gpu_process = holders = [holder for card in self.cards for holder in card.holders(now)]
        sample.process = [ProcessReading(now.clock_us, 812, "slurmd", "root", 1, 4, 30 * 2**20, "", 0)]
        if job.load:
            sample.process.append(
                ProcessReading(
                    now.clock_us,
                    job.pgid,
                    _PROGRAMS[self._kind],
                    job.user,
                    processes=1 + (len(holders) or 96),
                    busy_millicores=round(max(host.busy_cores - 0.25, 0) * MILLI),
                    resident_bytes=job_memory_bytes(now),
                    gpus=",".join(card.facts.device for card in self.cards),
                    gpu_mem_bytes=sum(holder.gpu_mem_bytes or 0 for holder in holders),
                )
            )
            line = f"simulated step {now.clock_us // 10**6}: loss {2 + self._chance.random() / 10:.4f}"
            sample.logs.append(LogLine(now.ts_us, "/var/log/job.log", line))
        if self._kind == "mig":
            demand = jittered(self._chance, 0.9 * now.load)
            sample.inference = [
                InferenceReading(now.clock_us, "chat", round(max(demand - 0.75, 0) * 200), round(demand * 64))
            ]
        sources = ["cpu", "rdma", "process", *(["gpu"] if self.cards else [])]
        sample.source = [SourceReading(now.clock_us, source, "ok") for source in sources]

    def _inventory(self) -> Inventory:
        cards, adapters = [card.facts for card in self.cards], [port.facts for port in self.ports]
        links = [
            Link(one.device, "gpu", other.device, f"NV{NVLINKS}" if one.nvlinks else "NODE")
            for one, other in permutations(cards, 2)
        ]
        for index, card in enumerate(cards):
            nearest = adapters[min(index, len(adapters) - 2)]
            card.nearest_adapters, card.nearest_path = [nearest.device], "PIX" if card.nvlinks else "PXB"
            for adapter in adapters:
                far = "NODE" if adapter.numa_node == card.numa_node else "SYS"
                links.append(
                    Link(
                        card.device,
                        "adapter",
                        adapter.device,
                        card.nearest_path if adapter is nearest else far,
                    )
                )
        return Inventory(
            product="Simulated server",
            cpu_model="Simulated 48-core processor",
            numa_nodes=2,
            gpu_driver="simulated" if cards else None,
            imex_state="not installed" if cards else None,
            imex_channels=0 if cards else None,
            gpus=cards,
            adapters=adapters,
            links=links,
        )
