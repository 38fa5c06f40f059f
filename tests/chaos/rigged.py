"""Runs `rackpulse agent` or `process` with numbered samples, traps that kill it, and shorter waits.

Its arguments are the run's folder, the machine's index, and then those of rackpulse.
"""

import json
import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

from rackpulse.cli.main import main
from rackpulse.model import CpuReading, GpuReading, LogLine, Sample, SensorReading
from rackpulse.stream.spool.queue import Spool
from tests.chaos import truth

FOLDER, INDEX = Path(sys.argv.pop(1)), int(sys.argv.pop(1))
WITHOUT = os.environ.get("CHAOS_WITHOUT")


def trap(name):
    """The first process to come by takes the trap, and dies."""
    with suppress(FileNotFoundError):
        (FOLDER / f"trap {name}").unlink()
        os.kill(os.getpid(), signal.SIGKILL)


def wrap(owner, name, before=None, after=None):
    real = getattr(owner, name)

    def wrapped(*arguments, **options):
        if before:
            before(*arguments)
        result = real(*arguments, **options)
        if after:
            after(*arguments)
        return result

    setattr(owner, name, wrapped)


def conditions():
    return SimpleNamespace(**json.loads((FOLDER / f"machine-{INDEX}.json").read_text()))


def note(*entry):
    with (FOLDER / f"machine-{INDEX}.journal").open("a") as journal:
        journal.write(json.dumps(entry) + "\n")


class NumberedSampler:
    def __init__(self, settings, spool_folder):
        self._settings, self._boot = settings, conditions().boot
        earlier = truth.read_journal(FOLDER / f"machine-{INDEX}.journal").values()
        self._number = len(earlier)
        self._first = min((one.number for one in earlier if one.boot == self._boot), default=self._number)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    async def sample(self, ts_us):
        number, now = self._number, conditions()
        self._number += 1
        note("taken", number, self._boot, ts_us)
        clock_us, mark = (1 + number - self._first) * 200_000, INDEX * truth.PER_MACHINE + number
        gpu = GpuReading(
            clock_us,
            uuid=f"GPU-{INDEX}",
            device="0",
            mem_used_bytes=mark,
            temp_c=99 if truth.is_hot(number) and number < now.cool_from else 40,
            nvlink_tx_bytes=truth.counter(number) - truth.counter(self._first),
        )
        return Sample(
            node=self._settings.node,
            ts_us=ts_us,
            tick_ms=self._settings.tick_ms,
            boot_id=f"boot-{INDEX}-{self._boot}",
            cpu=[CpuReading(clock_us, cores=1, mem_used_bytes=mark)],
            gpu=[gpu],
            sensor=[SensorReading(clock_us, str(number), str(one)) for one in range(now.new_devices)],
            logs=[LogLine(ts_us, "padding", "x" * 1000)] * now.padding_kb,
        )


def rig_agent():
    from rackpulse.producers.runtime import agent
    from rackpulse.stream.spool import queue as spool
    from rackpulse.system import waiting

    def note_spooled(_, samples):
        note("spooled", samples[0].cpu[0].mem_used_bytes % truth.PER_MACHINE)

    agent.Sampler = NumberedSampler
    waiting.time = SimpleNamespace(time_ns=lambda: time.time_ns() + conditions().ahead_s * 10**9)
    wrap(Spool, "append_samples", after=note_spooled)
    wrap(Spool, "release", before=lambda *_: trap("sent"))
    if WITHOUT == "tally":
        spool.read_tally = lambda _: None


def rig_processor():
    from rackpulse.processors import service
    from rackpulse.processors.ingest import checkpoints, pipeline, sequences
    from rackpulse.processors.rules.cluster import processors
    from rackpulse.sinks.tables import table
    from rackpulse.sinks.tables.maintenance import rollup
    from rackpulse.stream.kafka import stream as kafka

    def at_commit(moment, _, actions, offsets):
        if any(name.startswith("rollup") for name in offsets):
            trap(f"{moment} in a rollup")
        elif offsets:
            trap(moment)
        elif any(isinstance(action, table.RemoveAction) for action in actions):
            trap(f"{moment} in compaction")

    service.FLUSH_EVERY_S = 2
    rollup.MAX_PENDING_FILES = 4
    processors.DEAD_LETTER_WINDOW_US = 120 * 10**6  # So that the alert about the last junk ends with the run.
    kafka.AIOKafkaConsumer = partial(kafka.AIOKafkaConsumer, session_timeout_ms=4000)
    wrap(table.Table, "commit", partial(at_commit, "written"), partial(at_commit, "committed"))
    wrap(checkpoints.Checkpoints, "save", before=lambda *_: trap("stored"))
    match WITHOUT:
        case "offsets":
            table.Table.append = append_blindly
        case "sequences":
            sequences.NodeSequences.missing_before = lambda *_: 0
        case "rewinding":
            pipeline.Pipeline.tables_behind = lambda *_: []


def append_blindly(table, rows, end_offsets, shape=lambda rows: rows):
    from rackpulse.sinks.tables.file_names import Position
    from rackpulse.sinks.tables.parquet import write_files

    table.refresh()
    position = Position.of(*min(end_offsets.items())) if table.spec.rolls_into else None
    table.commit(write_files(table.storage, table.spec, shape(rows), position), end_offsets)


rig_agent() if sys.argv[1] == "agent" else rig_processor()
main()
