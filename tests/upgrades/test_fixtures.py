"""What each released version stored and sent is read whole. `inputs.json` has what went in."""

import asyncio
import json
import os
import time
from collections import defaultdict
from datetime import timedelta
from itertools import pairwise
from statistics import fmean

import msgspec
import pytest
import time_machine
from click.testing import CliRunner

from rackpulse import model
from rackpulse.analysis.queries import select
from rackpulse.config.settings import Settings
from rackpulse.model.timestamps import to_datetime
from rackpulse.processors.opening import open_processor
from rackpulse.sinks.notify.outbox import open_outbox
from rackpulse.sinks.storage.identity import STORE_FORMAT
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from rackpulse.stream.spool.queue import Spool
from tests.support.trees import unpack_archive
from tools import make_fixtures

VERSIONS = sorted(make_fixtures.FIXTURES.glob("v*"))
each_version = pytest.mark.parametrize("version", VERSIONS, ids=lambda folder: folder.name)


def inputs_of(version):
    return json.loads((version / "inputs.json").read_text())


def unpacked(version, folder):
    unpack_archive(version / "files.tar.xz", folder, "data_filter")
    return folder / "store", folder / "spool"


def as_known(found, known):
    """Without the fields that later releases have added."""
    if isinstance(found, msgspec.Struct):
        return {name: as_known(getattr(found, name), value) for name, value in known.items()}
    if isinstance(found, list | tuple):
        return [as_known(*pair) for pair in zip(found, known, strict=True)]
    return msgspec.to_builtins(found)


def raw_rows(ticks, family, columns):
    """Gauges and increases in the views' units."""
    for before, tick in pairwise([None, *ticks]):
        row = {"ts": to_datetime(tick["ts_us"])}
        for field, (kind, column, per) in columns.items():
            value = tick[family][0][field]
            if kind == "Counter":
                row[column] = before and (value - before[family][0][field]) / per
            elif kind == "Flags":
                row[field] = value
            else:
                row[column] = value / per if kind == "Gauge" else value
        yield row


def window_rows(rows, columns, window_s):
    by_window = defaultdict(list)
    for row in rows:
        by_window[row["ts"] - timedelta(seconds=row["ts"].timestamp() % window_s)].append(row)
    for start, its_rows in by_window.items():
        window = its_rows[-1] | {"ts": start, "samples": len(its_rows)}
        for kind, column, _ in columns.values():
            values = [row[column] for row in its_rows if row.get(column) is not None]
            if kind == "Counter":
                window[column] = sum(values)
            elif kind == "Gauge":
                window |= {column: fmean(values), f"{column}_max": max(values)}
        yield window


def other_rows(given, ticks):
    """By view, some of its columns and all its rows."""
    first, last, tick_s = ticks[0], ticks[-1], ticks[0]["tick_ms"] / 1000
    node, usage, inventory = first["node"], last["job_usage"][0], first["inventory"]
    [xid], [record] = ticks[1]["events"], first["job_records"]
    imported = given["messages"]["sample.imported.msgpack"]
    check = given["messages"]["sample.check.msgpack"]["check"]
    measurement, figure, summary, errors, finding, outline = check["rows"]

    def of(source, *names):
        return [{name: source[name] for name in names}]

    def reserved(window_s):
        windows = window_rows([{"ts": to_datetime(tick["ts_us"])} for tick in ticks], {}, window_s)
        return [
            {"ts": one["ts"], "reserved_core_hours": one["samples"] * tick_s * usage["cores"] / 3600}
            for one in windows
        ]

    return {
        **{f"{whose}efficiency": reserved(60) for whose in ("", "job_")},
        **{f"{whose}efficiency_1h": reserved(3600) for whose in ("", "job_")},
        "nodes": [{"node": one["node"], "last_seen": to_datetime(one["ts_us"])} for one in (last, imported)],
        "gaps": [],
        "logs": [{"ts": to_datetime(tick["ts_us"]), "line": tick["logs"][0]["line"]} for tick in ticks],
        "events": of(xid, "kind", "code", "message", "uuid", "pci", "pid", "process"),
        "alerts": [
            {"rule": finding["rule"], "node": finding["node"], "state": "firing", "revision": 1},
            {"rule": "xid", "node": node, "state": "firing", "revision": 1},
        ],
        "inventories": [{"node": node, "ts": to_datetime(first["ts_us"])}],
        "node_inventory": of(inventory, "vendor", "numa_nodes"),
        "gpu_inventory": of(inventory["gpus"][0], "uuid", "name"),
        "adapter_inventory": of(inventory["adapters"][0], "device", "firmware"),
        "topology": inventory["links"],
        "job_records": of(record, "job_id", "state", "name", "user"),
        "jobs": [of(record, "job_id", "name", "user")[0] | {"elapsed_s": usage["age_ms"] / 1000}],
        "job_metrics": [{"job_id": record["job_id"], "node_imbalance": 0}],
        "job_nodes": [{"node": node, "cores": usage["cores"], "mem_peak_bytes": usage["mem_used_bytes"]}],
        "job_gpus": [{"mem_peak_bytes": last["mig"][0]["mem_used_bytes"]}],  # The GPU is cut up.
        "checks": of(measurement, "test", "node", "peer", "value"),
        "check_nodes": of(figure, "node", "value", "partners", "is_slow"),
        "check_summaries": of(summary, "measured", "minimum"),
        "check_port_errors": of(errors, "node", "device", "counter", "increase"),
        "check_findings": of(finding, "rule", "severity", "summary", "action"),
        "check_runs": [{"check_id": check["check_id"], "ended_at": to_datetime(outline["ended_us"])}],
    }


def assert_views(store, given, tick_count):
    ticks = given["ticks"][:tick_count]
    expected = other_rows(given, ticks)
    for family, columns in given["columns"].items():
        expected[family] = rows = list(raw_rows(ticks, family, columns))
        for suffix, window_s in [("_1m", 60), ("_1h", 3600)]:
            expected[family + suffix] = list(window_rows(rows, columns, window_s))
    imported = given["messages"]["sample.imported.msgpack"]
    for suffix in ("", "_1m", "_1h"):
        expected["gpu" + suffix].insert(0, {"origin": "imported", "util_pct": imported["gpu"][0]["util_pct"]})
    for view in ("efficiency", "efficiency_1h"):
        expected[view].insert(0, {"origin": "imported", "reserved_core_hours": None})
    with connect_views(store, expected) as views:
        for view, rows in expected.items():
            order = {"nodes": "node", "alerts": "rule"}.get(view, "ts" if len(rows) > 1 else "1")
            found = select(views, f"FROM {view} ORDER BY {order}")
            assert len(found) == len(rows), view
            for one, row in zip(found, rows, strict=True):
                assert {name: comparable(one[name]) for name in row} == row, view


def comparable(cell):
    if isinstance(cell, list):
        return ",".join(cell)
    return pytest.approx(cell) if isinstance(cell, float) else cell


def test_the_present_version_has_a_fixture():
    assert make_fixtures.FIXTURES / f"v{make_fixtures.VERSION}" in VERSIONS


@each_version
def test_every_message_decodes_to_its_values(version):
    for name, known in inputs_of(version)["messages"].items():
        decode = getattr(model, f"decode_{name.partition('.')[0]}")
        assert as_known(decode((version / "messages" / name).read_bytes()), known) == known, name


@each_version
def test_every_view_gives_the_rows_that_follow_from_the_inputs(version, tmp_path):
    given = inputs_of(version)
    assert_views(unpacked(version, tmp_path)[0], given, given["stored_ticks"])


async def resume(given, store, spool):
    stop = asyncio.Event()
    stop.set()
    # Any later, the rows would expire and the node would be silent.
    with time_machine.travel(to_datetime(given["ticks"][-1]["ts_us"]) + timedelta(seconds=20)):
        async with open_processor(Settings(data=store), spool) as processor:
            await processor.run(stop)


@pytest.mark.slow
async def test_windows_that_version_1_was_stopped_before_writing_are_added(tmp_path):
    version = make_fixtures.FIXTURES / "v1"
    given, (store, spool) = inputs_of(version), unpacked(version, tmp_path)
    for table in ("cpu_1m", "cpu_1h", "gpu_1h", "slow_1m", "slow_1h", "ledger_1h", "receipts"):
        max(store.glob(f"tables/{table}/_delta_log/*.json")).unlink()
    await resume(given, store, spool)
    assert_views(store, given, len(given["ticks"]))
    assert json.loads((store / "store.json").read_text())["format"] == STORE_FORMAT


@each_version
@pytest.mark.slow
async def test_a_processor_resumes_and_neither_loses_nor_doubles(version, tmp_path):
    given, (store, spool) = inputs_of(version), unpacked(version, tmp_path)
    await resume(given, store, spool)
    assert_views(store, given, len(given["ticks"]))
    assert not list(tmp_path.rglob("*.damaged"))

    def held(topic, decode):
        with Spool(spool, "follower", topic) as messages:
            return [decode(record.payload) for _, record in messages.read(0, 10**9)]

    assert held(model.SAMPLES_TOPIC, model.decode_sample) == []
    # The first was published before, and the second was waiting in the journal.
    assert [one.rule for one in held(model.ALERTS_TOPIC, model.decode_alert)] == ["xid", "check_slow_node"]
    [letter] = held(model.DEAD_LETTERS_TOPIC, model.decode_dead_letter)
    assert msgspec.to_builtins(letter.payload) == given["messages"]["dead_letter.json"]["payload"]


@each_version
def test_the_outbox_knows_what_was_told_and_what_waits(version, tmp_path):
    firing, resolved = (
        inputs_of(version)["messages"][f"alert.{state}.json"] for state in ("firing", "resolved")
    )
    with open_outbox(unpacked(version, tmp_path)[0] / "notify") as outbox:
        queue = outbox.queue("pager")
        assert (outbox.offsets(), len(queue)) == ({"alerts.0": 2}, 1)
        assert as_known(queue.all_delivered(), [firing]) == [firing]
        assert as_known(queue.entries_after(0)[0].message.alert, resolved) == resolved


def test_the_tool_leaves_an_existing_folder_alone(tmp_path):
    result = CliRunner().invoke(make_fixtures.main, [f"--into={tmp_path}"])
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])
    assert "--force" in result.output


@pytest.mark.slow
def test_the_tool_still_makes_a_sound_fixture(tmp_path):
    assert CliRunner().invoke(make_fixtures.main, [f"--into={tmp_path}", "--force"]).exit_code == 0
    test_every_message_decodes_to_its_values(tmp_path)
    test_every_view_gives_the_rows_that_follow_from_the_inputs(tmp_path, tmp_path)


def test_an_upgrade_waits_until_an_older_processor_has_stopped_committing(tmp_path, monkeypatch):
    def commit_twice(_):
        formats.append(json.loads((store / "store.json").read_text())["format"])
        if len(formats) <= 2:
            os.utime(entry, (time.time() + len(formats),) * 2)

    store, formats = unpacked(make_fixtures.FIXTURES / "v1", tmp_path)[0], []
    entry = max(store.glob("tables/cpu/_delta_log/*.json"))
    entry.touch()
    monkeypatch.setattr(time, "sleep", commit_twice)
    assert not Store(store).prepare().is_upgrading
    assert formats == [STORE_FORMAT] * 3
