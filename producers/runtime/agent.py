"""The node agent. On each tick it writes a sample to the spool, from which it is forwarded to Kafka."""

import asyncio
import resource
from collections.abc import Callable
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
        hardware = HardwareRecorder(spool_folder, settings.alerts.thresholds.forget_after_days * 86_400)
        on_sampled = _serve_metrics(agent, sampler, hardware, stack)
        forwarder = None
        if settings.kafka.brokers:
            reader = stack.enter_context(Spool(spool_folder, "reader"))
            forwarder = Forwarder(reader, brokers_of(settings.kafka), settings.kafka.partitions)

        def on_spooled(sample: Sample) -> None:
            heartbeat.beat()
            if forwarder:
                forwarder.notify(sample)

        # The queue keeps sampling on time while the disk stalls. None marks its end.
        queue: asyncio.Queue[Sample | None] = asyncio.Queue(_QUEUED_SAMPLES)
        async with sampler, asyncio.TaskGroup() as tasks:
            into = "into" if gate.is_open else "for its metrics alone, until a processor reads the spool in"
            log.info("Sampling %s every %g s %s %s", agent.node, agent.interval, into, spool_folder)
            forwarding = tasks.create_task(forwarder.run()) if forwarder else None
            tasks.create_task(_sample(settings, sampler, queue, on_sampled, stop))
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
    """Serve /metrics until the stack closes, if the settings ask for it. Return what takes each sample."""
    if not settings.metrics:
        return lambda _: None
    from rackpulse.producers.metrics.exporter import Exporter
    from rackpulse.producers.metrics.server import serving

    exporter = Exporter(sampler, settings.interval)
    stack.enter_context(serving(settings.metrics, exporter.scrape))
    return lambda sample: exporter.note(sample, hardware.most_gpus)


async def _sample(
    settings: Settings,
    sampler: Sampler,
    queue: asyncio.Queue[Sample | None],
    on_sampled: Callable[[Sample], None],
    stop: asyncio.Event,
) -> None:
    async for ts_us in ticks(settings.agent.tick_ms, stop, settings.duration):
        sample = await sampler.sample(ts_us)
        on_sampled(sample)
        await queue.put(sample)
    await queue.put(None)


async def _write(
    queue: asyncio.Queue[Sample | None],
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
            if sample.source:  # A slow tick.
                await asyncio.to_thread(hardware.note, sample)


def _allow_more_open_files() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
