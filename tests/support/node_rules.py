"""Runs the node rules over hand-made samples, with no store."""

from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from rackpulse.config.alerts import AlertSettings
from rackpulse.config.loading import load_settings
from rackpulse.model import ALERTS_TOPIC, FilesystemReading, JobUsageReading, SourceReading, decode_alert
from rackpulse.processors.ingest.batch_processing import process_batch
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.ingest.checkpoints import Checkpoint, Checkpoints, PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.rules.node.engine import BUILT_IN_RULES, NodeRules
from rackpulse.sinks.storage.folder import FolderStorage
from tests.support.samples import PARTITION, START, records, sample


def tick(second, *, sources=None, disks=(), jobs=None, **more):
    """`sources` are states by name, `disks` dicts of fields, and `jobs` OOM kills by id."""
    clock_us = round(more.get("clock_s", 1000 + second) * 1e6)
    return sample(
        second,
        source=[SourceReading(clock_us, name, state) for name, state in (sources or {}).items()],
        filesystem=[FilesystemReading(clock_us, **fields) for fields in disks],
        job_usage=[JobUsageReading(clock_us, job, 1, 0, oom_kills=n) for job, n in (jobs or {}).items()],
        spool_id="",
        **{"cpu": {}} | more,
    )


def story(phases, until, step=5, **always):
    """Each phase lasts from its second to the next: `tick`'s arguments, a function that gives them for a
    second, or None for silence."""
    samples = []
    for second in range(0, until + 1, step):
        if (phase := phases[max(start for start in phases if start <= second)]) is not None:
            given = phase(second) if callable(phase) else phase
            samples.append(tick(second, tick_ms=step * 1000, **always | given))
    return samples


def settings_from(toml):
    with TemporaryDirectory() as folder:
        (file := Path(folder, "settings.toml")).write_text(toml)
        return load_settings(config=file, environment={}).alerts


class Processor:
    """Starts from its checkpoint for each batch."""

    def __init__(self):
        self.state, self.stored = PartitionState(), []

    def take(self, samples, settings=None, groups=BUILT_IN_RULES):
        """The alerts that it publishes."""
        processor = PartitionProcessor(PARTITION, self.state, 0)
        batch = {processor: records(samples, self.state.offset)}
        buffer = RowBuffer()
        messages = process_batch(NodeRules(settings or AlertSettings(), groups), batch, {}, buffer)
        if stored := buffer.take().get("alerts"):
            self.stored += stored.to_pylist()
        with TemporaryDirectory() as folder:
            Checkpoints(FolderStorage(Path(folder))).save(Checkpoint.of(PARTITION, self.state))
            saved, self.state = self.state, Checkpoints(FolderStorage(Path(folder))).load(PARTITION)
        assert msgspec.to_builtins(self.state.rules) == msgspec.to_builtins(saved.rules)
        return [decode_alert(message.payload) for message in messages if message.topic == ALERTS_TOPIC]


def alerts(samples, toml="", cuts=(), groups=BUILT_IN_RULES):
    processor, settings = Processor(), settings_from(toml)
    batches = [samples[start:end] for start, end in pairwise([0, *cuts, len(samples)])]
    return [alert for batch in batches for alert in processor.take(batch, settings, groups)]


def second_of(ts):
    return (ts - START).total_seconds()


def told(raised):
    """For each revision: its second, rule, device, and its severity or that it is resolved."""
    return [
        (
            second_of(one.updated_at),
            one.rule,
            one.device,
            one.severity if one.state == "firing" else one.state,
        )
        for one in raised
    ]


def episode(raised):
    """The rule, device and severity of the only episode, and when it began, fired and was resolved."""
    firing, resolved = raised
    assert (firing.state, firing.revision, resolved.state, resolved.revision) == ("firing", 1, "resolved", 2)
    assert (resolved.id, resolved.started_at) == (firing.id, firing.started_at)
    times = map(second_of, (firing.started_at, firing.updated_at, resolved.resolved_at))
    return firing.rule, firing.device, firing.severity, *times
