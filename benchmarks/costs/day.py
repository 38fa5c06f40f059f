"""A fleet's day at 1 Hz, for our store and for a peer, put together from a short recording.

Simulating and ingesting the whole day would take hours. So a few nodes are recorded for 20 minutes, through
the real pipeline. In each 20 minutes of the day, each node of the fleet repeats a recorded node drawn at
random. Our store gets that node's stored rows, and the peer gets the values in its messages.
"""

import random
from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.costs.loading import HOUR_S, load_store, recent_hour_s, series_by_node
from benchmarks.costs.series import Series, labels_of
from benchmarks.pages.build import with_progress
from benchmarks.pages.layout import add_file, clock_at, compact
from rackpulse.model.catalogue import GPU, NIC
from rackpulse.model.units import MICRO, MILLI
from rackpulse.processors.service import FLUSH_EVERY_S
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.arrays import Ints, to_arrow, to_numpy, whole
from rackpulse.sinks.tables.file_names import Position, new_name
from rackpulse.sinks.tables.maintenance.compaction import choose_files
from rackpulse.sinks.tables.maintenance.reading import read_in_order
from rackpulse.sinks.tables.maintenance.rollup import to_windows
from rackpulse.sinks.tables.parquet import QUICK, TIGHT
from rackpulse.sinks.tables.schemas.catalogue import TABLES_OF, TableSpec
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.sinks.tables.sparse import concatenated
from rackpulse.sinks.tables.table import Table

_MINUTE_S, _DAY_S = 60, 86_400
_RECORDED_S = 1200
"""About the length of the simulator's jobs, so that a GPU changes its job about as often as it would."""
_HOURS_ROLLUP_S = 600
_BUSY, _ERRORS = "gpu_util_pct", "nic_symbol_errors"
_TABLES = (TABLES_OF[GPU], TABLES_OF[NIC])
_GPUS = 8


class Day:
    def __init__(self, folder: Path, nodes: int, hours: int, recorded_nodes: int) -> None:
        """Make the recording in `folder`. The day ends at noon UTC, so that all runs have the same files."""
        end_s = (recent_hour_s() - _DAY_S // 2) // _DAY_S * _DAY_S + _DAY_S // 2
        self._start_s = end_s - hours * HOUR_S
        self.ticks_s = range(self._start_s - 1, end_s)
        """The first tick only gives the counters their baselines."""
        messages = load_store(folder, recorded_nodes, self.ticks_s[: _RECORDED_S + 1])
        self._recorded_names = pa.array(list(messages))
        self._rows = {
            spec: _read(Store(folder).open_table(spec)) for one in _TABLES for spec in (one.raw, one.minutes)
        }
        gpus = self._rows[TABLES_OF[GPU].raw].select(["uuid", "device"]).group_by(["uuid", "device"])
        self._gpu_numbers = {gpu["uuid"]: int(gpu["device"]) for gpu in gpus.aggregate([]).to_pylist()}
        self._series = list(map(self._asked_for, series_by_node(messages)))

        chance = random.Random(0)
        self._names = [f"r{number // 64:03}n{number % 64:02}" for number in range(nodes)]
        self._uuids = [f"GPU-simulated-{chance.getrandbits(64):016x}" for _ in range(nodes * _GPUS)]
        # A node with errors repeats only such nodes, so that as many counters stand still as in the workload.
        has_errors = [any(one.values.any() for one in series[_ERRORS]) for series in self._series]
        alike = [[other for other, its in enumerate(has_errors) if its == own] for own in has_errors]
        repeats = hours * HOUR_S // _RECORDED_S
        self._draws = np.array([chance.choices(alike[node % len(alike)], k=repeats) for node in range(nodes)])
        """The recorded node that each node repeats in each 20 minutes."""

    def series_by_node(self) -> Iterator[list[Series]]:
        """Yield only the two metrics that the questions ask for."""
        for node, (name, draws) in enumerate(zip(self._names, self._draws, strict=True)):
            series = []
            for gpu, pieces in enumerate(zip(*(self._series[one][_BUSY] for one in draws), strict=True)):
                labels = labels_of(_BUSY, node=name, uuid=self._uuids[node * _GPUS + gpu])
                values = np.concatenate([pieces[0].values[:1], *(one.values[1:] for one in pieces)])
                series.append(Series(labels, _times_ms(pieces), values))
            for pieces in zip(*(self._series[one][_ERRORS] for one in draws), strict=True):
                labels = tuple((key, name if key == "node" else text) for key, text in pieces[0].labels)
                increases = np.concatenate([pieces[0].values[:1], *(np.diff(one.values) for one in pieces)])
                series.append(Series(labels, _times_ms(pieces), np.cumsum(increases)))
            yield series

    def write_store(self, data: Path) -> None:
        """Write `gpu` and `nic` as they are just before a rollup into hours, with the most files pending."""
        store, end_s = Store(data), self.ticks_s.stop
        store.prepare()
        for tables in _TABLES:
            raw, minutes = store.open_table(tables.raw), store.open_table(tables.minutes)
            self._write_rolled_up(minutes, _spans(self._start_s, end_s - _HOURS_ROLLUP_S, _HOURS_ROLLUP_S))
            self._write_pending(minutes, _spans(end_s - _HOURS_ROLLUP_S, end_s - _MINUTE_S, _MINUTE_S))
            self._write_pending(raw, _spans(end_s - _MINUTE_S, end_s, FLUSH_EVERY_S))

    def _write_rolled_up(self, minutes: Table, spans_s: list[range]) -> None:
        """Hours are really compacted. For minutes that is only planned, to write each file just once."""
        hours, planned = minutes.windows, dict[DataFile, list[range]]()
        for span_s in with_progress(spans_s, f"Writing {hours.spec.name}"):
            rows, day = self._rows_of(minutes.spec, span_s), _day_of(span_s)
            with clock_at(span_s.stop):
                parts = to_windows(rows, minutes.spec, hours)
                add_file(hours, parts, day.replace(day=1), new_name(None, None, is_merged=True))
                compact(hours)
            planned[DataFile(str(span_s), day, rows.num_rows, 0, span_s.stop * MILLI)] = [span_s]
            while inputs := choose_files(planned, span_s.stop * MILLI):
                merged = inputs[0]._replace(
                    rows=sum(one.rows for one in inputs), modified_ms=span_s.stop * MILLI
                )
                its_spans_s = [one for file in inputs for one in planned.pop(file)]
                planned[merged] = its_spans_s
        for file, its_spans_s in with_progress(list(planned.items()), f"Writing {minutes.spec.name}"):
            rows = concatenated([self._rows_of(minutes.spec, span_s) for span_s in its_spans_s])
            name = new_name(None, None, is_merged=True)
            add_file(minutes, rows, file.period, name, TIGHT if len(its_spans_s) > 1 else QUICK)

    def _write_pending(self, table: Table, spans_s: list[range]) -> None:
        for span_s in spans_s:
            name = new_name(None, Position.of("day", span_s.stop), is_merged=bool(table.spec.window_s))
            add_file(table, self._rows_of(table.spec, span_s), _day_of(span_s), name)

    def _rows_of(self, spec: TableSpec, span_s: range) -> pa.Table:
        """Return the fleet's rows for a span that lies within one repeat of the recording."""
        repeat = (span_s.start - self._start_s) // _RECORDED_S
        recorded, shift_s = self._rows[spec], repeat * _RECORDED_S
        times_s = to_numpy(recorded["ts"]) // MICRO + shift_s
        in_span = np.flatnonzero((span_s.start <= times_s) & (times_s < span_s.stop))
        owners = to_numpy(pc.index_in(recorded["node"].take(in_span), self._recorded_names))
        taken = [in_span[owners == drawn] for drawn in self._draws[:, repeat]]
        rows = recorded.take(np.concatenate(taken))
        nodes = np.repeat(np.arange(len(taken), dtype=np.int32), list(map(len, taken)))
        columns = dict(zip(rows.column_names, map(whole, rows.columns), strict=True))
        for name, column in columns.items():
            if pa.types.is_timestamp(column.type):
                columns[name] = pc.add(column, pa.scalar(shift_s * MICRO, pa.duration("us")))
        columns["node"] = pa.DictionaryArray.from_arrays(to_arrow(nodes), self._names)
        if (uuids := columns.get("uuid")) is not None:
            numbers = np.array([self._gpu_numbers[one] for one in uuids.dictionary.to_pylist()], np.int32)
            gpus = nodes * _GPUS + numbers[to_numpy(uuids.indices)]
            columns["uuid"] = pa.DictionaryArray.from_arrays(to_arrow(gpus), self._uuids)
        return pa.table(columns)

    def _asked_for(self, series: list[Series]) -> dict[str, list[Series]]:
        """Return one node's series by metric, with the GPUs in the order of their numbers."""
        by_metric = defaultdict(list)
        for one in series:
            by_metric[dict(one.labels)["__name__"]].append(one)
        return {
            _BUSY: sorted(by_metric[_BUSY], key=lambda one: self._gpu_numbers[dict(one.labels)["uuid"]]),
            _ERRORS: by_metric[_ERRORS],
        }


def _read(table: Table) -> pa.Table:
    return concatenated(list(read_in_order(table, table.files())[1])).combine_chunks()


def _times_ms(pieces: tuple[Series, ...]) -> Ints:
    """Return the times of consecutive repeats. Only the first one keeps its baseline."""
    shifted = (one.times_ms[1:] + repeat * _RECORDED_S * MILLI for repeat, one in enumerate(pieces))
    return np.concatenate([pieces[0].times_ms[:1], *shifted])


def _spans(start_s: int, end_s: int, length_s: int) -> list[range]:
    return [range(first_s, first_s + length_s) for first_s in range(start_s, end_s, length_s)]


def _day_of(span_s: range) -> date:
    return datetime.fromtimestamp(span_s.start, UTC).date()
