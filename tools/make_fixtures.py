"""Writes what this release stores and sends to tests/fixtures/vN, for all later releases to read.

See docs/how-to/upgrades.md.
"""

import json
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import click
import msgspec
import time_machine

from rackpulse.config.alerts import AlertSettings
from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, WIRE_VERSION, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.packed import pack
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.processors.rules.cluster.rounds import Rounds
from rackpulse.sinks.notify.outbox import OUTBOX_VERSION, AlertMessage, open_outbox
from rackpulse.sinks.storage.identity import STORE_FORMAT
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.stream.interface import Outgoing
from rackpulse.stream.spool.queue import SPOOL_VERSION, Spool
from tools import fixture_inputs as inputs

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures"
VERSION = max(STORE_FORMAT, SPOOL_VERSION, WIRE_VERSION, OUTBOX_VERSION)
_ROLLED_UP_TICKS, _COMPACTED_TICKS, _RELEASED_TICKS, _CHECKPOINTED_TICKS = 2, 4, 4, 6


def write_fixture(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch, time_machine.travel(inputs.END, tick=True):
        root = Path(scratch).resolve()
        _run_a_processor(Store(root / "store"), root / "spool")
        _scrub(root)
        folder.mkdir(parents=True, exist_ok=True)
        with tarfile.open(folder / "files.tar.xz", "w:xz") as archive:
            # Like files side by side compress best.
            for path in sorted(filter(Path.is_file, root.rglob("*")), key=lambda one: (one.suffix, one)):
                entry = tarfile.TarInfo(str(path.relative_to(root)))
                entry.size, entry.mtime = path.stat().st_size, int(inputs.END.timestamp())
                with path.open("rb") as file:
                    archive.addfile(entry, file)
    messages = inputs.messages()
    (folder / "messages").mkdir(exist_ok=True)
    for name, message in messages.items():
        (folder / "messages" / name).write_bytes(
            encode(pack(message) if isinstance(message, list) else message)
        )
    given = {
        "messages": messages,
        "ticks": [inputs.tick(number) for number in range(inputs.TICKS)],
        "stored_ticks": inputs.STORED_TICKS,
        "columns": {
            family.name: {
                field: [type(metric).__name__, metric.column or field, metric.per]
                for field, metric in family.stored.items()
            }
            for family in FAMILIES
        },
    }
    (folder / "inputs.json").write_text(json.dumps(_by_name(given), separators=(",", ":")) + "\n")


def _run_a_processor(store: Store, spool_folder: Path) -> None:
    """It is killed between a commit and its checkpoint, and the agent goes on."""
    store.prepare()
    with Spool(spool_folder, "writer") as spool:
        partition, pipeline = spool.partition, Pipeline(store)
        pipeline.assign([partition])
        spool.append_samples([*inputs.check(), inputs.imported()])
        spool.append(b"junk", inputs.JUNK)
        published: list[Outgoing] = []
        for count in range(1, inputs.TICKS + 1):
            spool.append_samples([inputs.tick(count - 1)])
            if count <= inputs.STORED_TICKS:
                records = [record for _, record in spool.read(pipeline.offsets[partition], 10**9)]
                published += pipeline.process({partition: records})
                pipeline.commit_tables()
            if count <= _CHECKPOINTED_TICKS:
                pipeline.save_checkpoints()
            if count == _RELEASED_TICKS:
                spool.release(spool.end_offset())
            if count == _ROLLED_UP_TICKS:
                roll_up_store(store)
            if count == _COMPACTED_TICKS:
                _compact(store)
    JobSummaries(store).catch_up()
    # The check's alert stays in the journal, as one that may not have been published.
    Rounds(store, AlertSettings()).store_check_alerts(microseconds(inputs.END))
    for topic in (ALERTS_TOPIC, DEAD_LETTERS_TOPIC):
        with Spool(spool_folder, "writer", topic) as spool:
            for message in (one for one in published if one.topic == topic):
                spool.append(message.key, message.payload)
    with open_outbox(store.folder / "notify") as outbox:  # The receiver was told of the first revision.
        outbox.register("pager", "webhook")
        outbox.add((AlertMessage(alert, encode(alert)) for alert in inputs.ALERTS), {"alerts.0": 2})
        first = outbox.queue("pager").entries_after(0)[0]
        outbox.queue("pager").finish(first, was_delivered=True)


def _compact(store: Store) -> None:
    """Leaves merged files and Delta checkpoints, and deletes what the vacuum would."""
    roll_up_store(store)
    for table in store.open_tables().values():
        files = table.files()
        files = [file for file in files if file.period == max(one.period for one in files)]
        if len(files) > 1 and replace_files(table, files):
            table.snapshot.create_checkpoint()
            for file in files:
                table.storage.delete(file.key)


def _scrub(root: Path) -> None:
    """A table's first log entry tells where it was made. Nothing reads that."""
    for entry in root.glob("store/tables/*/_delta_log/*.json"):
        entry.write_text(entry.read_text().replace(str(root), "/srv"))
    if telling := [
        one for one in root.rglob("*") if one.is_file() and root.name.encode() in one.read_bytes()
    ]:
        raise click.ClickException(f"{telling[0]} holds a path of this machine")


def _by_name(value: Any) -> Any:
    """Without the encoders, whose order of fields is what the tests hold later releases to."""
    match value:
        case msgspec.Struct():
            return _by_name(msgspec.structs.asdict(value))
        case dict():
            return {name: _by_name(one) for name, one in value.items()}
        case list() | tuple():
            return list(map(_by_name, value))
    return msgspec.to_builtins(value)


@click.command()
@click.option("--into", type=click.Path(path_type=Path), default=FIXTURES / f"v{VERSION}")
@click.option("--force", is_flag=True, help="Replace the fixture of a version that was never released.")
def main(into: Path, force: bool) -> None:
    """Write this release's fixture."""
    if into.exists() and not force:
        raise click.ClickException(f"{into} exists, and later releases must read it as it is; see --force")
    write_fixture(into)


if __name__ == "__main__":
    main()
