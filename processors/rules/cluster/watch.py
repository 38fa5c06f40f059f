"""Runs the cluster's rules over the store, in the processor that owns partition 0."""

import time

import duckdb
import pyarrow as pa

from rackpulse.analysis.queries import select
from rackpulse.model import Alert
from rackpulse.model.readings import MICRO
from rackpulse.model.settings import Settings
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.cluster.journal import Entry, Journal
from rackpulse.processors.rules.cluster.orphans import Orphans
from rackpulse.processors.rules.cluster.pulses import Pulses
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.sinks.alerts import from_row, to_row
from rackpulse.sinks.schemas import ALERTS
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import Slice, Table
from rackpulse.sinks.view_queries import listing, scan_files
from rackpulse.stream.interface import Outgoing
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import Warnings

ROUND_EVERY_S = 10
_ROUND_S = 8
_SAVE_EVERY_US = _SWEEP_EVERY_US = 60 * MICRO
_WRITER = "cluster-rules"
"""Stands in the alerts table as a partition does, with generations for offsets."""


class ClusterWatch:
    """One thread at a time may use it."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._rules = ClusterRules(settings)
        self._journal = Journal(store.cluster_rules_folder)
        self._pulses = Pulses(store.checkpoints_folder)
        self._history = StoredHistory(store)
        self._orphans = Orphans()
        with store.errors():
            self._alerts = Table(store.table_folder(ALERTS), ALERTS)
        self._entry: Entry | None = None
        self._on_disk = self._handed_over = self._saved_us = self._swept_us = 0
        self._warnings = Warnings()

    def run_round(self, now_us: int, all_published: bool, is_last: bool = False) -> list[Outgoing]:
        """Store new alerts, and give them to publish. `all_published` is about those given before."""
        try:
            with self._store.errors():
                return self._round(now_us, all_published, is_last)
        except (RackpulseError, duckdb.Error) as error:  # Samples must go on being stored.
            self._entry = None
            self._warnings.warn("rules", f"Could not run the cluster's rules: {describe(error)}")
            return []

    def _round(self, now_us: int, all_published: bool, is_last: bool) -> list[Outgoing]:
        entry = self._current_entry()
        has_sent = all_published and bool(entry.outbox) and self._handed_over == entry.generation
        if has_sent:
            entry.outbox = []
        revisions = self._judge(now_us)
        if revisions or has_sent or is_last or abs(now_us - self._saved_us) >= _SAVE_EVERY_US:
            entry.generation += 1
            entry.outbox += [(entry.generation, revision) for revision in revisions]
            if not self._journal.save(entry):
                self._entry = None
                return []
            self._on_disk, self._saved_us = entry.generation, now_us
        unsent = [(made, revision) for made, revision in entry.outbox if made > self._handed_over]
        self._keep(unsent, entry.generation)
        self._handed_over = entry.generation
        return [revision.to_message() for _, revision in unsent if revision.is_published]

    def _current_entry(self) -> Entry:
        if self._entry is None or self._journal.generation() != self._on_disk:
            self._entry = self._journal.load()
            self._on_disk, self._handed_over, self._rules.state = self._entry.generation, 0, self._entry.state
            self._keep(self._entry.outbox, self._entry.generation)
            # If the journal was lost, the table would skip the generations that it has had.
            self._alerts.refresh()
            self._entry.generation = max(self._entry.generation, self._alerts.stored_offset(_WRITER) - 1)
        return self._entry

    def _judge(self, now_us: int) -> list[Revision]:
        deadline_s = time.monotonic() + _ROUND_S
        followed = self._rules.alert_ids()
        pulses = self._pulses.read()
        self._history.refresh()  # After the checkpoints, so that the tables have all that they speak of.
        revisions = self._rules.hear(pulses, now_us)
        if abs(now_us - self._swept_us) >= _SWEEP_EVERY_US:
            self._swept_us, known = now_us, self._rules.nodes
            revisions += self._orphans.sweep(
                self._firing(), pulses, lambda node: node not in known, followed, now_us
            )
        for chunk in self._rules.follow_jobs(self._history):
            revisions += chunk
            if time.monotonic() > deadline_s:
                break
        return revisions

    def _firing(self) -> list[tuple[Alert, bool]]:
        files = listing([self._alerts.folder / path for path in self._history.spans(ALERTS)])
        rows = select(
            self._history.connection,
            f"""WITH revisions AS NOT MATERIALIZED (FROM {scan_files(files, ALERTS.schema)})
            SELECT DISTINCT ON (id) *, NOT bool_and(silenced) OVER (PARTITION BY id) AS was_published
            FROM revisions WHERE id NOT IN (SELECT id FROM revisions WHERE state = 'resolved')
            ORDER BY id, revision DESC""",
        )
        return [(from_row(row), row["was_published"]) for row in rows]

    def _keep(self, revisions: list[tuple[int, Revision]], generation: int) -> None:
        if revisions:
            rows = [to_row(revision.alert) | {"offset": made} for made, revision in revisions]
            table = pa.Table.from_pylist(rows, ALERTS.schema.append(pa.field("offset", pa.int64())))
            self._alerts.append([Slice(_WRITER, generation + 1, table)])
