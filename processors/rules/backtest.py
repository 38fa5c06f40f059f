"""Runs the rules over stored rows, to show what they would have raised. It writes and publishes nothing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

from rackpulse.analysis import expiry
from rackpulse.analysis.history import RAW
from rackpulse.config.alerts import AlertSettings
from rackpulse.model import Alert
from rackpulse.model.catalogue import CPU, GPU, JOB_USAGE, Family
from rackpulse.model.timestamps import microseconds
from rackpulse.model.units import MICRO
from rackpulse.presentation.periods import format_time
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.checks import judge_check, new_checks
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.processors.rules.jobs.steps import STEP_US, read_steps
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.node.state import NodeState
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import noticing_damage
from rackpulse.sinks.tables.schemas.catalogue import EVENTS, SAMPLE_TABLES
from rackpulse.sinks.tables.schemas.windows import FAMILY_COLUMN
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import RackpulseError, repeated_after_damage
from rackpulse.system.logs import log

Span = tuple[int, int]
CHUNK_ROWS = 300_000
_CLOCKS_APART = timedelta(seconds=30)


@repeated_after_damage
def backtest(
    data: StoreAddress,
    settings: AlertSettings,
    since: datetime | None = None,
    until: datetime | None = None,
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter,
) -> list[Alert]:
    """Return the last revision of each alert that the settings would raise. `track` may show progress."""
    store, node_rules, cluster = Store(data), NodeRules(settings), ClusterRules(settings)
    if store.identity() is None:
        raise RackpulseError(f"there is no store in {store}")
    _warn_of_expiry(store, since, until)
    # Stop near the present, or one row with a future time would make all other nodes seem silent.
    period = (microseconds(since) if since else 0, microseconds(until or datetime.now(UTC) + _CLOCKS_APART))
    history, states = StoredHistory(store), dict[str, NodeState]()
    cluster_replay = _ClusterReplay(cluster)
    alerts = {}
    with store.errors(), noticing_damage(store), history.connection:
        for span in track(_chunks(history, *period)):
            for revision in (
                *_run_node_rules(history, span, node_rules, states),
                *cluster_replay.follow(history, span),
                *(one for step in read_steps(history, *span) for one in cluster.judge_step(step)),
            ):
                alerts[revision.alert.id] = revision.alert
    checks, responses = cluster.state.checks, cluster.responses
    for check in new_checks(store, checks, *period, with_imported=True):
        alerts |= {one.alert.id: one.alert for one in judge_check(check, checks, responses)}
    alerts |= {one.alert.id: one.alert for one in _timed_out(states, responses, until)}
    return sorted(alerts.values(), key=lambda alert: alert.started_at)


def _warn_of_expiry(store: Store, since: datetime | None, until: datetime | None) -> None:
    """Without a warning, a period whose rows have expired would seem to have had no faults."""
    now = datetime.now(UTC)
    span = expiry.ReadPeriod(since or datetime.fromtimestamp(0, UTC), until or now, now)
    with opened_views(store.data, ("cpu", "cpu_1h", "gpu", "gpu_1h")) as views:
        hours = [hour for one in (CPU, GPU) if (hour := expiry.last_expired_hour(views, one, RAW, span))]
    if hours:
        end = format_time(max(hours) + timedelta(hours=1))
        log.warning("Raw rows from before %s have expired, and the rules see only what is left", end)


def _timed_out(
    states: dict[str, NodeState], responses: Responses, until: datetime | None
) -> Iterator[Revision]:
    """Resolve the momentary alerts whose time has run out since their node's last sample."""
    end_us = min(microseconds(ts) for ts in (until, datetime.now(UTC)) if ts)
    for state in states.values():
        state.episodes.expire(end_us)
        if ends_us := [one.ts_us for one in state.episodes.ended]:
            yield from state.episodes.take_revisions(max(ends_us), responses)


def _chunks(history: StoredHistory, since_us: int, until_us: int) -> list[Span]:
    """Cut the period into chunks of whole steps with a bounded number of rows, skipping empty times."""
    rows_by_step = Counter[int]()
    for spec in (EVENTS, *(tables.raw for tables in SAMPLE_TABLES)):
        stored = history.rows(spec, since_us, until_us)
        query = f"SELECT epoch_us(ts) // {STEP_US}, count(*) FROM {stored} GROUP BY 1"
        rows_by_step.update(dict(history.connection.execute(query).fetchall()))
    chunks: list[Span] = []
    start_us = rows = 0
    for step, count in sorted(rows_by_step.items()):
        if chunks and rows < CHUNK_ROWS:
            chunks.pop()  # The last chunk has room, so it grows by this step.
        else:
            start_us, rows = max(step * STEP_US, since_us), 0
        rows += count
        chunks.append((start_us, min((step + 1) * STEP_US, until_us)))
    return chunks


def _run_node_rules(
    history: StoredHistory, span: Span, rules: NodeRules, states: dict[str, NodeState]
) -> list[Revision]:
    """Put the stored rows back together into samples, in time order, and run the node rules on them."""

    def rows_of(family: Family) -> str:
        rows = history.raw_rows(family, *span)
        is_its = f"{FAMILY_COLUMN} = '{family.name}'" if family.is_slow else "true"
        # After a clock was stepped back, one tick has two samples.
        device = ", ".join(["ts", "node", *map(identifier, family.device_keys)])
        return f"(SELECT *, row_number() OVER (PARTITION BY {device}) AS nth FROM {rows} WHERE {is_its})"

    def numbered(rows: str, error_counters: Sequence[str] = ()) -> pa.Table:
        growth = "".join(f", {name} AS {name}_growth" for name in error_counters)
        query = f"""SELECT one.*, sample_index{growth} FROM {rows} AS one JOIN samples USING (ts, node, nth)
            ORDER BY sample_index, COLUMNS('^(kind|device|port|uuid|job_id|code|node)$')"""
        return connection.sql(query).to_arrow_table()

    connection, events = history.connection, history.rows(EVENTS, *span)
    ticks = [
        f"SELECT ts, node, nth, origin, {'NULL' if one.is_slow else 'tick_ms'} AS tick_ms FROM {rows_of(one)}"
        for one in rules.families
    ]
    connection.execute(
        f"""CREATE OR REPLACE TEMP TABLE samples AS
        SELECT ts, node, nth, min(origin) AS origin, coalesce(max(tick_ms), 1000) AS tick_ms,
            row_number() OVER (ORDER BY ts, node, nth) - 1 AS sample_index
        FROM ({" UNION ALL ".join(ticks)} UNION ALL SELECT ts, node, 1, origin, NULL FROM {events})
        GROUP BY ts, node, nth"""
    )
    readings = {family: numbered(rows_of(family), family.error_counters) for family in rules.families}
    event_rows = numbered(f"(SELECT DISTINCT ON (node, id, witness) *, 1 AS nth FROM {events})")
    new_events = defaultdict(list)
    for event in event_rows.set_column(0, "ts", event_rows["ts"].cast(pa.int64())).to_pylist():
        new_events[event["sample_index"]].append(event)
    samples = connection.sql("FROM samples ORDER BY sample_index").to_arrow_table()
    revisions = rules.check([states] * len(samples), samples, readings, new_events, with_imported=True)
    return [revision for _, revision in revisions]


class _ClusterReplay:
    """Treats each sample as having arrived at its own time, so it finds silent nodes but no wrong clocks."""

    def __init__(self, cluster: ClusterRules) -> None:
        self._cluster = cluster
        self._samples: dict[str, LastSample] = {}
        self._now_us = 0
        self._settled_us = round((max(cluster.limits.silent_s, cluster.limits.reboot_s) + 60) * MICRO)

    def follow(self, history: StoredHistory, span: Span) -> Iterator[Revision]:
        jobs = history.raw_rows(JOB_USAGE, *span)
        query = f"""SELECT (epoch_us(ts) // {STEP_US} + 1) * {STEP_US} AS end_us, node,
                epoch_us(max(ts)), max(cpu.tick_ms), min(cpu.origin),
                list(DISTINCT job_id) FILTER (job_id NOT NULL)
            FROM {history.raw_rows(CPU, *span)} AS cpu LEFT JOIN {jobs} USING (ts, node)
            WHERE cpu.origin != 'imported' GROUP BY end_us, node"""
        by_step: dict[int, dict[str, LastSample]] = defaultdict(dict)
        for end_us, node, ts_us, tick_ms, origin, job_ids in history.connection.execute(query).fetchall():
            by_step[end_us][node] = LastSample(ts_us, tick_ms, origin, tuple(sorted(job_ids or ())))
        for end_us, samples in sorted(by_step.items()):
            if self._samples:  # If all nodes were silent, step through long enough for the alerts to fire.
                until_us = min(end_us, self._now_us + self._settled_us)
                for now_us in range(self._now_us + STEP_US, until_us, STEP_US):
                    yield from self._cluster.judge_nodes(self._samples, now_us)
            self._samples, self._now_us = self._samples | samples, end_us
            yield from self._cluster.judge_nodes(self._samples, end_us)
            for rule in self._cluster.window_rules:
                yield from self._cluster.judge_window(rule, history, self._samples, end_us)
