"""The node agent. On each tick it writes a sample to the spool, from which it is forwarded to Kafka."""

import asyncio
import resource
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.config.settings import Settings
from rackpulse.model import Sample
from rackpulse.producers.runtime.known_hardware import HardwareRecorder
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.producers.runtime.spool_gate import SpoolGate
from rackpulse.stream.forwarder import Forwarder
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.spool.queue import DamagedSpoolError, Spool
from rackpulse.system.errors import RackpulseError
from rackpulse.system.files import Heartbeat
from rackpulse.system.logs import Warnings, log
from rackpulse.system.waiting import ticks

_QUEUED_SAMPLES = 600
_DRAIN_S = 3
_Queue = asyncio.Queue[Sample | None]  # It keeps sampling on time while the disk stalls. None marks its end.


async def run_agent(settings: Settings, spool_folder: Path, stop: asyncio.Event) -> None:
    """Sample until `stop` is set or the duration is over, and then briefly go on forwarding."""
    _allow_more_open_files()
    agent = settings.agent
    sampler = Sampler(agent, spool_folder)
    heartbeat = Heartbeat(settings.heartbeat)
    with ExitStack() as stack:
        limit_bytes = settings.spool_limit_mb * 10**6
        spool = stack.enter_context(
            Spool(spool_folder, "writer", limit_bytes=limit_bytes, drops_on_full_disk=True)
        )
        gate = SpoolGate(settings, spool_folder)
        hardware = HardwareRecorder(spool_folder, settings.alerts.thresholds.forget_after_s)
        on_sampled = _serve_metrics(agent, sampler, hardware, stack)
        forwarder = None
        if settings.kafka.brokers:
            reader = stack.enter_context(Spool(spool_folder, "reader"))
            forwarder = Forwarder(reader, brokers_of(settings.kafka), settings.kafka.partitions)

        def on_spooled(sample: Sample) -> None:
            heartbeat.beat()
            if forwarder:
                forwarder.notify(sample)

        queue = _Queue(_QUEUED_SAMPLES)
        async with sampler, asyncio.TaskGroup() as tasks:
            into = "into" if gate.is_open else "for its metrics alone, until a processor reads the spool in"
            log.info("Sampling %s every %g s %s %s", agent.node, agent.interval, into, spool_folder)
            forwarding = tasks.create_task(forwarder.run()) if forwarder else None
            ticks_us = ticks(agent.tick_ms, stop, settings.duration)
            tasks.create_task(_sample(ticks_us, sampler, queue, on_sampled))
            await _write(queue, gate, spool, hardware, on_spooled)
            if forwarder and forwarding:
                forwarder.finish()
                await asyncio.wait([forwarding], timeout=_DRAIN_S)
                forwarding.cancel()
        if forwarder and (waiting := spool.waiting()):
            log.warning("%d samples stay in the spool, to be sent when the agent runs again", waiting)


def _serve_metrics(
    settings: AgentSettings, sampler: Sampler, hardware: HardwareRecorder, stack: ExitStack
) -> Callable[[Sample], None]:
    """Serve /metrics until the stack closes, if the settings ask for it. Return a callback for samples."""
    if not settings.metrics:
        return lambda _: None
    from rackpulse.producers.metrics.exporter import Exporter
    from rackpulse.producers.metrics.server import serving

    exporter = Exporter(sampler, settings.interval)
    stack.enter_context(serving(settings.metrics, exporter.scrape))
    return lambda sample: exporter.note(sample, hardware.peak_gpu_count)


async def _sample(
    ticks_us: AsyncIterator[int], sampler: Sampler, queue: _Queue, on_sampled: Callable[[Sample], None]
) -> None:
    async for ts_us in ticks_us:
        sample = await sampler.sample(ts_us)
        on_sampled(sample)
        await queue.put(sample)
    await queue.put(None)


async def _write(
    queue: _Queue,
    gate: SpoolGate,
    spool: Spool,
    hardware: HardwareRecorder,
    on_spooled: Callable[[Sample], None],
) -> None:
    def append(sample: Sample) -> None:
        if admitted := gate.admit(sample):
            spool.append_samples(admitted)

    warnings = Warnings()
    while sample := await queue.get():
        try:
            await asyncio.to_thread(append, sample)
        except DamagedSpoolError:
            raise
        except RackpulseError as error:
            warnings.warn("spool", f"Samples are being lost: {error}")
        else:
            warnings.clear("spool", "The spool takes samples again")
            on_spooled(sample)
            if sample.source:  # Only on slow ticks, and when a source changes its state.
                await asyncio.to_thread(hardware.note, sample)


def _allow_more_open_files() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
