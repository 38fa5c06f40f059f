"""Custom rules that need stored rows: those about aggregates over a window, and those about log lines.

Each node's window ends at its own latest sample, so neither a wrong clock nor a backlog empties it.
"""

import math
from collections.abc import Iterator, Mapping

import pyarrow as pa

from rackpulse.config.alerts import AlertThresholds, CustomRule
from rackpulse.model.catalogue import FAMILY_NAMED
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import to_datetime
from rackpulse.model.units import DAY_US, MICRO, MINUTE_US
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules import conditions
from rackpulse.processors.rules.episodes import Episodes, Finding
from rackpulse.processors.rules.evaluator import shared_evaluator
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.sinks.engine import identifier, shared_engine
from rackpulse.sinks.tables.schemas.catalogue import LOGS, raw_schema
from rackpulse.sinks.views.queries import view_over
from rackpulse.sinks.views.scans import scan_files, words_of

_RUNS_PER_WINDOW = 10
_NODE_SECONDS_AT_ONCE = 100_000
"""That is 800,000 rows of nodes with 8 GPUs at 1 Hz, all of which are in memory at once."""
_LONGEST_BACKLOG_US = DAY_US
_Window = tuple[int, int]


class WindowRule:
    def __init__(self, name: str, rule: CustomRule, limits: AlertThresholds) -> None:
        """Raises `RackpulseError`, naming the rule, if the condition cannot be used."""
        self.name, self.task = name, f"run the rule {name}"
        self._rule, self._limits, self._family = rule, limits, FAMILY_NAMED.get(rule.view)
        self._keys = self._family.device_keys if self._family else []
        self._columns = {"node", "ts", "tick_s", "device", "job_id", *self._keys, *words_of(rule.condition)}
        # A matching log line keeps its alert firing for as long as an error does.
        self._window_s = rule.window_s or max(limits.quiet_after_s, 1)
        self._ran_us = -math.inf
        self._judged_us: dict[str, int] = {}
        with conditions.refusing(name):
            self._readings, self._query = self._parse()
            empty = scan_files("", raw_schema(self._family) if self._family else LOGS.schema)
            with shared_engine().cursor() as cursor:
                # Offer every column, so that DuckDB can suggest one for a misspelt name.
                rows = cursor.sql(view_over(self._family, empty) if self._family else empty).to_arrow_table()
            conditions.require_boolean(self._evaluate(rows)["holds"])

    def _parse(self) -> tuple[list[str], str]:
        """Return the names of the values that an alert shows, and the query that judges each device."""
        condition = conditions.one_expression(self._rule.condition)
        readings = {call: call for call in conditions.aggregates_in(condition)}
        if bool(readings) != bool(self._rule.window_s):
            raise ValueError("an aggregate, such as avg(temp_c) or count(*), and a window_s need each other")
        matches = "" if readings else f"FILTER (TRY({condition}))"
        if not readings:
            readings = {"lines": f"count(*) {matches}", "last": f"arg_max(line, ts) {matches}"}
            condition = f"coalesce(bool_or(TRY({condition})), false)"
        values = [f"{value} AS reading_{index}" for index, value in enumerate(readings.values())]
        values.append(f"max(epoch_us(ts)) {matches} AS last_row_us")
        keys = ", ".join(map(identifier, ["node", *self._keys]))
        if family := self._family:
            labels = [name for name in ("device", "job_id") if name in family.fields]
            values += [f"arg_max_null({name}, ts) AS last_{name}" for name in labels]
            # A mean of the first few rows after a boot or a repair says little.
            is_full = f"epoch(max(ts) - min(ts)) + 2 * max(tick_s) >= {0.9 * self._window_s}"
            condition = f"CASE WHEN {is_full} THEN {condition} END"
        selected = ", ".join([keys, f"{condition} AS holds", *values])
        return list(readings), f"SELECT {selected} FROM raw AS {self._rule.view} GROUP BY {keys}"

    def _evaluate(self, rows: pa.Table) -> pa.Table:
        return shared_evaluator("window rules").run(self._query, rows)

    def judge(
        self,
        history: StoredHistory,
        samples: Mapping[str, LastSample],
        repaired_us: Mapping[str, int],
        episodes: Episodes,
        now_us: int,
    ) -> None:
        """Judge the nodes that have new samples, if the rule is due."""
        if abs(now_us - self._ran_us) < (self._rule.window_s or 0) * MICRO / _RUNS_PER_WINDOW:
            return
        windows = {
            node: self._window(node, sample, repaired_us.get(node, 0))
            for node, sample in samples.items()
            if sample.ts_us != self._judged_us.get(node)
        }
        # A node without log lines has no bad ones. A device without readings cannot be judged.
        verdicts: dict[str, Finding | None] = {}
        if not self._family:
            verdicts = {conditions.subject_of([node]): None for node in windows}
        for nodes in self._batches(windows):
            rows = self._read(history, {node: windows[node] for node in nodes})
            for row in self._evaluate(rows).to_pylist() if rows else ():
                if row["holds"] is not None:
                    subject = conditions.subject_of([row[key] for key in ("node", *self._keys)])
                    verdicts[subject] = self._finding(row, samples[row["node"]]) if row["holds"] else None
        episodes.observe(self.name, verdicts, now_us)
        self._judged_us |= {node: samples[node].ts_us for node in windows}
        self._ran_us = now_us

    def _window(self, node: str, sample: LastSample, repaired_us: int) -> _Window:
        since_us = sample.ts_us - round(self._window_s * MICRO)
        judged_us = self._judged_us.get(node, since_us)
        if not self._rule.window_s and sample.ts_us - judged_us < _LONGEST_BACKLOG_US:
            since_us = min(since_us, judged_us)  # A backlog may have brought hours of lines at once.
        # A log line is dated when it is read, which is just after its sample's tick.
        until_us = sample.ts_us if self._family else sample.next_us
        return max(since_us, repaired_us if repaired_us <= sample.ts_us else 0) + 1, until_us + 1

    def _batches(self, windows: Mapping[str, _Window]) -> Iterator[list[str]]:
        """Yield a few nodes at a time, whose windows overlap."""
        batch: list[str] = []
        for node in sorted(windows, key=lambda node: (windows[node][1] // MINUTE_US, node)):
            is_full = len(batch) * self._window_s >= _NODE_SECONDS_AT_ONCE and self._family
            if batch and (is_full or windows[node][0] > windows[batch[0]][1]):
                yield batch
                batch = []
            batch.append(node)
        if batch:
            yield batch

    def _read(self, history: StoredHistory, windows: Mapping[str, _Window]) -> pa.Table:
        starts_us, ends_us = map(list, zip(*windows.values(), strict=True))
        span_us = min(starts_us), max(ends_us)
        if family := self._family:
            rows = view_over(family, history.raw_rows(family, *span_us), self._columns | {"origin"})
        else:
            rows = history.rows(LOGS, *span_us)
        query = f"""SELECT stored.* FROM ({rows}) AS stored
            JOIN (SELECT unnest(?) AS node, unnest(?) AS since_us, unnest(?) AS until_us) USING (node)
            WHERE epoch_us(ts) >= since_us AND epoch_us(ts) < until_us AND origin != 'imported'"""
        return history.connection.sql(query, params=[list(windows), starts_us, ends_us]).to_arrow_table()

    def _finding(self, row: Row, sample: LastSample) -> Finding:
        readings = {name: row[f"reading_{index}"] for index, name in enumerate(self._readings)}
        keys, job_id = {key: row[key] for key in self._keys}, row.get("last_job_id")
        what, fields = conditions.describe_match(self._rule, keys, row.get("last_device"), readings)
        fields["evidence"]["last_row_at"] = to_datetime(row["last_row_us"]).isoformat()
        return Finding(
            summary=f"{row['node']} {what}",
            node=row["node"],
            job_id=job_id,
            jobs=(job_id,) if job_id else sample.jobs,
            origin=sample.origin,
            clear_s=self._limits.resolve_after_s if self._rule.window_s else 0,
            forget_s=max(self._limits.quiet_after_s, 2 * self._window_s),
            **fields,
        )
