"""What the agent costs a node, beside node_exporter on the same tree and in the same seconds."""

import asyncio
import os
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.costs import exporter
from benchmarks.costs.trees import PORTS, Node
from rackpulse.config.loading import without_settings
from rackpulse.model import Sample
from rackpulse.model.units import MICRO
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.follow import LOOK_BACK_S, follow_node

WARM_UP_S = 35
"""Past the start, and the 30 s in which a new job is looked at more closely."""


class Cost(NamedTuple):
    """Of a process and its children."""

    cpu_ms: float
    """For each sample or scrape. There is one a second, so 10 ms are 1% of a core."""
    children_cpu_ms: float
    """Their part of that. The agent's child holds NVML, whose stand-in opens three files for each answer."""
    pss_mib: float
    """The median of a look each second."""


class Pair(NamedTuple):
    agent: Cost
    exporter: Cost


class AgentCosts(NamedTuple):
    exporter_version: str
    ports: Pair
    """With 18 RDMA ports."""
    gpus: Pair
    """With 8 GPUs and 8 jobs as well, of which node_exporter reads nothing."""


class _CpuTime(NamedTuple):
    own_s: float
    all_s: float


def measure(folder: Path, kafka: str, seconds: int = 60, warm_up_s: int = WARM_UP_S) -> AgentCosts:
    """The spool goes in `folder`, which should be on a real disk. Two nodes' samples stay in Kafka."""
    plain, loaded = Node(folder / "ports"), Node(folder / "gpus")
    loaded.add_gpus_and_jobs()
    return AgentCosts(
        exporter.version(), *(watch(node, kafka, seconds, warm_up_s) for node in (plain, loaded))
    )


def watch(node: Node, kafka: str, seconds: int, warm_up_s: int) -> Pair:
    name = f"costs-{uuid.uuid4().hex[:8]}"
    with exporter.running(node.root) as (peer, scrape), _agent(node, name, kafka) as agent:

        def pass_second() -> str:
            # Between the agent's ticks, so that the two do not compete for a core.
            time.sleep(1 - (time.time() - 0.5) % 1)
            node.advance()
            return scrape()

        for _ in range(warm_up_s):
            pass_second()
        began_s, before_s = time.time(), [_cpu_s(agent), _cpu_s(peer)]
        pages, sizes_mib = [], []
        for _ in range(seconds):
            pages.append(pass_second())
            sizes_mib.append([_pss_mib(agent), _pss_mib(peer)])
        ended_s, after_s = time.time(), [_cpu_s(agent), _cpu_s(peer)]
    # Read once the agent has drained.
    samples = [one for one in asyncio.run(_received(kafka, name)) if began_s < one.ts_us / MICRO < ended_s]
    ticks = int(ended_s) - int(began_s)
    _check(node, samples, pages, min(ticks, LOOK_BACK_S // 2))
    ours, theirs = zip(*sizes_mib, strict=True)
    return Pair(_cost(before_s[0], after_s[0], ticks, ours), _cost(before_s[1], after_s[1], seconds, theirs))


def _cost(before: _CpuTime, after: _CpuTime, count: int, sizes_mib: Sequence[float]) -> Cost:
    all_s, own_s = after.all_s - before.all_s, after.own_s - before.own_s
    return Cost(all_s * 1000 / count, (all_s - own_s) * 1000 / count, median(sizes_mib))


@contextmanager
def _agent(node: Node, name: str, kafka: str) -> Iterator[psutil.Process]:
    """It has spooled its first sample."""
    spool, heartbeat = node.root.with_name("spool"), node.root.with_name("heartbeat")
    command = [sys.executable, "-m", "rackpulse", "agent", f"--root={node.root}", f"--node={name}"]
    command += [f"--spool={spool}", f"--heartbeat={heartbeat}", f"--kafka={kafka}"]
    log = node.root.with_name("agent.log")
    with log.open("w") as output:
        agent = psutil.Popen(command, env=without_settings(os.environ) | node.environment, stderr=output)
    try:
        while not heartbeat.exists():
            if agent.poll() is not None:
                raise RuntimeError(f"the agent did not start: {log.read_text()}")
            time.sleep(0.1)
        yield agent
    finally:
        agent.terminate()
        agent.wait()


async def _received(kafka: str, name: str) -> list[Sample]:
    async with follow_node(Brokers(kafka), name) as (_, samples):
        return samples


def _check(node: Node, samples: list[Sample], pages: list[str], least_samples: int) -> None:
    """A cheap run proves nothing unless both have read everything."""
    scraped = [exporter.sent_bytes(page) for page in pages]
    sampled = [{one.device: one.tx_bytes for one in sample.nic if one.kind == "rdma"} for sample in samples]
    if len(samples) < least_samples:
        raise RuntimeError(f"only {len(samples)} of {least_samples} samples reached Kafka")
    if {*map(len, scraped), *map(len, sampled)} != {PORTS} or sampled[-1] not in scraped:
        raise RuntimeError(f"the agent and node_exporter do not both give all {PORTS} ports' traffic")
    for sample in samples:
        owners = {gpu.job_id for gpu in sample.gpu if gpu.power_mw and gpu.job_id}
        if not len(owners) == len(sample.job_usage) == node.gpus:
            raise RuntimeError(f"the agent did not read {node.gpus} GPUs and their jobs")


def _cpu_s(process: psutil.Process) -> _CpuTime:
    """Children that have ended are in their parent's account."""
    return _CpuTime(sum(process.cpu_times()[:2]), _total(process, lambda one: sum(one.cpu_times()[:4])))


def _pss_mib(process: psutil.Process) -> float:
    return _total(process, lambda one: one.memory_full_info().pss / 2**20)


def _total(process: psutil.Process, figure: Callable[[psutil.Process], float]) -> float:
    total = figure(process)
    for child in process.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            total += figure(child)
    return total
