"""Any column, key or device may appear or vanish at any time. Compaction must keep every sum."""

import shutil
from collections import Counter as Sums
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from rackpulse.model import Event, JobRecord, LogLine
from rackpulse.model.catalogue import FAMILIES, JOB_USAGE
from rackpulse.model.metrics import Counter, Gauge, Key
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF
from rackpulse.sinks.views.create import current_files
from rackpulse.sinks.views.scans import scan_files
from tests.support.jobs import clock_us, epoch_us, usage, with_jobs
from tests.support.samples import PARTITION, ingest, owner, query, records, sample

pytestmark = pytest.mark.slow

TICK_S = 25


def optional_fields(family):
    """Without those that make an increase other than the plain difference: wraps, limits and saturation."""
    counters = family.of_kind(Counter)
    special = {"saturated", *(name for name, one in counters.items() if one.wraps_at)}
    special |= {one.ceiling.field for one in counters.values() if one.ceiling}
    return [name for name in family.stored if name not in special]


def required_fields(family):
    names = family.reading.__struct_fields__
    return names[1 : len(names) - len(family.reading.__struct_defaults__)]


def devices(family):
    """Up to two, each with some of its fields. An optional key that is left out makes another device."""
    keys = st.sets(st.sampled_from(list(family.of_kind(Key)) or optional_fields(family)))
    fields = st.builds(set.union, keys, st.sets(st.sampled_from(optional_fields(family)), max_size=6))
    return st.tuples(st.just(family), st.dictionaries(st.integers(1, 2), fields, min_size=1))


@st.composite
def histories(draw):
    """Flushes of ticks. A history keeps to a few families, so that their rows meet in merges."""
    families = draw(st.lists(st.sampled_from([*FAMILIES[:4] * 3, *FAMILIES]), min_size=2, max_size=4))
    readings = st.lists(st.sampled_from(families).flatmap(devices), max_size=4).map(dict)
    tick = st.tuples(
        st.sampled_from(["a", "b"]), readings, st.sets(st.sampled_from(["event", "log", "record"]))
    )
    return draw(
        st.lists(st.tuples(st.lists(tick, min_size=1, max_size=3), st.booleans()), min_size=3, max_size=5)
    )


def reading(family, device, present, number):
    """A counter stands at the square of the tick's number, and a gauge at the least that is above zero."""

    def value(name):
        metric = family.metrics.get(name)
        if isinstance(metric, Key) or family.fields[name] is str:
            return family.fields[name](device)
        if isinstance(metric, Gauge):
            return max(metric.valid[0], 1)
        return number * number

    fields = {name: value(name) for name in {*present, *required_fields(family)}}
    return family.reading(clock_us(number * TICK_S), **fields)


class Expected:
    """Plain sums over what was sent."""

    def __init__(self):
        self.rows, self.growth, self.others, self._last = Sums(), Sums(), Sums(), {}

    def add(self, message):
        self.others.update(
            events=len(message.events), logs=len(message.logs), job_records=len(message.job_records)
        )
        for family in FAMILIES:
            for one in getattr(message, family.name):
                self.rows[family] += 1
                device = (family, message.node, *(getattr(one, key) for key in family.device_keys))
                for name in family.of_kind(Counter):
                    if (value := getattr(one, name)) is not None:
                        self.growth[family, name] += value - self._last.get((device, name), value)
                        self._last[device, name] = value


def message(number, node, readings, others):
    second, ts_us = number * TICK_S, epoch_us(number * TICK_S)
    made = sample(second, node, tick_ms=TICK_S * 1000, spool_id="")
    for family, present in readings.items():
        found = [reading(family, device, fields, number) for device, fields in present.items()]
        unique = {tuple(getattr(one, key) for key in family.device_keys): one for one in found}
        setattr(made, family.name, list(unique.values()))
    made.events = [Event(ts_us, "device_added", "new", device=node * (number % 2) or None)] * (
        "event" in others
    )
    made.logs = [LogLine(ts_us, "agent", "hello")] * ("log" in others)
    made.job_records = [JobRecord("1", ts_us, "RUNNING", user=node * (number % 2) or None)] * (
        "record" in others
    )
    return made


def compact(tables, newest_first):
    for table in tables.values():
        while table.spec.rolls_into and roll_up(table):
            pass
        table.refresh()
        files = sorted(table.files(), key=lambda file: file.modified_ms, reverse=newest_first)
        if len(files) > 1:
            assert replace_files(table, files)


def stored_sums(store, spec, family, columns):
    """As DuckDB reads the table's files."""
    rows = scan_files(current_files(store, spec), spec.schema)
    where = f"family = '{family.name}'" if family and family.is_slow else "true"
    sums = ", ".join(f"coalesce(sum({name}), 0)" for name in columns)
    return list(duckdb.sql(f"select {sums} from {rows} where {where}").fetchall()[0])


def check_history(empty_store, history, newest_first):
    with TemporaryDirectory() as folder:
        store = Store(shutil.copytree(empty_store, Path(folder, "store")))
        pipeline, tables, summaries, expected = (
            owner(store),
            store.open_tables(),
            JobSummaries(store),
            Expected(),
        )
        for ticks, merges in history:
            offset = pipeline.offsets[PARTITION]
            messages = [message(number, *tick) for number, tick in enumerate(ticks, offset)]
            for one in messages:
                expected.add(one)
            pipeline.process({PARTITION: records(messages, offset)})
            pipeline.commit_tables()
            if merges:
                summaries.catch_up()
                compact(tables, newest_first)
        compact(tables, newest_first)
        for family, count in expected.rows.items():
            counters = [name for one, name in expected.growth if one is family]
            sums = [count, *(expected.growth[family, name] for name in counters)]
            _, raw, *windows = TABLES_OF[family]
            assert stored_sums(store, raw, family, ["1", *counters]) == sums
            for spec in windows:
                assert (
                    stored_sums(store, spec, family, [f"{name}__sum" for name in ["samples", *counters]])
                    == sums
                )
        for view, count in expected.others.items():
            assert query(store, f"select count(*) from {view}") == [(count,)]
        for name in ("ledger_1m", "ledger_1h"):
            of_jobs = ["samples__sum * (kind = 'job')::INT"]
            assert stored_sums(store, tables[name].spec, None, of_jobs) == [expected.rows[JOB_USAGE]]


@pytest.mark.parametrize(
    "examples", [12, pytest.param(300, marks=[pytest.mark.long, pytest.mark.timeout(3600)])]
)
def test_sums_hold_through_compaction_whatever_comes_and_goes(_empty_store, examples):  # noqa: PT019
    @settings(
        max_examples=examples,
        derandomize=True,
        phases=[Phase.generate],  # Shrinking would take many minutes.
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(histories(), st.booleans())
    def check(history, newest_first):
        check_history(_empty_store, history, newest_first)

    check()


def test_the_first_job_on_an_idle_node(store):
    ingest(store, with_jobs(0, gpu={"util_pct": 0}))
    for second in (1, 2):
        ingest(store, with_jobs(second, usage(second, run=0), gpu={"util_pct": 50, "job_id": "7", "run": 0}))
    compact(store.open_tables(), newest_first=False)
    assert query(store, "select job_id, samples from gpu_1h order by job_id") == [("7", 2), (None, 1)]
    assert query(store, "select job_id, used_core_hours * 3600 from job_efficiency_1h") == [
        ("7", pytest.approx(2))
    ]
