"""A simulated node, which sends what a real agent would."""

import random
from collections.abc import Sequence
from itertools import permutations
from typing import Literal

from rackpulse.model import InferenceReading, Inventory, Link, LogLine, ProcessReading, Sample, SourceReading
from rackpulse.model.readings import MILLI
from rackpulse.simulator.cards import NVLINKS, Card
from rackpulse.simulator.counters import Counters
from rackpulse.simulator.host import Host
from rackpulse.simulator.ports import Port
from rackpulse.simulator.queue import Queue
from rackpulse.simulator.stays import Stay
from rackpulse.simulator.workload import Job, Moment, jittered

Kind = Literal["h100", "mig", "cpu"]
_CARDS_AND_PORTS = {"h100": (8, 8), "mig": (4, 1), "cpu": (0, 1)}
_PROGRAMS = {"h100": "python3", "mig": "vllm", "cpu": "solver"}
_SLOW_TICK_MS = 10_000


class SimulatedNode:
    def __init__(self, name: str, kind: Kind, seed: int, boot_us: int, queues: Sequence[Queue]) -> None:
        """Its cards and ports work for the first queue's jobs."""
        self._name, self._kind, self._boot_us, self._queues = name, kind, boot_us, queues
        self._chance = chance = random.Random(f"{seed}/{name}")
        card_count, port_count = _CARDS_AND_PORTS[kind]
        self._stays: dict[Job, Stay] = {}
        self._counters = Counters()
        self._host = Host(chance)
        self.cards = [Card(chance, index, has_mig=kind == "mig") for index in range(card_count)]
        self.ports = [
            Port(chance, index, is_for_storage=index == port_count) for index in range(port_count + 1)
        ]
        self._previous: Moment | None = None

    def sample(self, ts_us: int, tick_ms: int) -> Sample:
        now, previous = self._advance(ts_us), self._previous
        stays = list(self._stays.values())
        cards = [(card, now.of_card(index)) for index, card in enumerate(self.cards)]
        self._previous, slow_tick_ms = now, max(tick_ms, _SLOW_TICK_MS)
        sample = Sample(
            node=self._name,
            ts_us=ts_us,
            tick_ms=tick_ms,
            slow_tick_ms=slow_tick_ms,
            boot_id=f"simulated-{self._boot_us}",
            origin="simulated",
            events=[event for card, its_now in cards for event in card.events(its_now)],
            cpu=[self._host.cpu(now, stays)],
            gpu=[card.reading(its_now) for card, its_now in cards],
            nic=[*(port.reading(now) for port in self.ports), self._host.interface(now)],
            job_usage=[stay.reading(now) for stay in stays],
            job_records=[
                record
                for queue in self._queues
                if queue.nodes[0] == self._name
                for record in queue.news(ts_us)
            ],
        )
        if previous is None:
            sample.inventory = self._inventory()
            sample.logs.append(
                LogLine(ts_us, "agent", f"INFO Simulating {self._name}: none of this was measured")
            )
        if previous is None or previous.ts_us // (slow_tick_ms * 1000) != ts_us // (slow_tick_ms * 1000):
            self._add_slow_readings(sample, now, cards)
        return sample

    def _advance(self, ts_us: int) -> Moment:
        previous_us = self._boot_us + (self._previous.clock_us if self._previous else 0)
        at_us = max(ts_us, previous_us)
        shares = [queue.share_of(self._name, at_us) for queue in self._queues]
        now = Moment(ts_us, at_us - self._boot_us, at_us - previous_us, shares[0], shares[0].load_at(at_us))
        self._stays = {
            one.job: self._stays.get(one.job) or Stay(self._chance, one.job, one.pace)
            for one in shares
            if one.job
        }
        for stay in self._stays.values():
            stay.advance(at_us)
        self._counters.advance(now, self._stays.values())
        return now

    def _add_slow_readings(self, sample: Sample, now: Moment, cards: Sequence[tuple[Card, Moment]]) -> None:
        host = self._host
        sample.perf, sample.lustre = self._counters.sockets(now), [self._counters.lustre(now)]
        sample.job_perf = [stay.core_events(now) for stay in self._stays.values()]
        sample.disk, sample.filesystem, sample.sensor = (
            [host.disk(now)],
            host.filesystems(now),
            host.sensors(now),
        )
        sample.mig = [instance for card, its_now in cards for instance in card.instances(its_now)]
        sample.gpu_process = holders = [holder for card, its_now in cards for holder in card.holders(its_now)]
        sample.process = [ProcessReading(now.clock_us, 812, "slurmd", "root", 1, 4, 30 * 2**20, "", 0)]
        for job, stay in self._stays.items():
            sample.process.append(
                ProcessReading(
                    now.clock_us,
                    job.pgid,
                    _PROGRAMS[self._kind],
                    job.user,
                    processes=1 + (len(holders) or job.habit.cores),
                    busy_millicores=round(stay.busy_cores * MILLI),
                    resident_bytes=stay.memory_bytes,
                    gpus=",".join(dict.fromkeys(holder.device or "" for holder in holders)),
                    gpu_mem_bytes=sum(holder.gpu_mem_bytes or 0 for holder in holders),
                )
            )
        if now.load:
            line = f"simulated step {now.clock_us // 10**6}: loss {2 + self._chance.random() / 10:.4f}"
            sample.logs.append(LogLine(now.ts_us, "/var/log/job.log", line))
        if self._kind == "mig":
            demand = jittered(self._chance, 0.9 * now.load)
            sample.inference = [
                InferenceReading(now.clock_us, "chat", round(max(demand - 0.75, 0) * 200), round(demand * 64))
            ]
        sources = ["cpu", "rdma", "job", "perf", "lustre", "process", *(["gpu"] if self.cards else [])]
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
