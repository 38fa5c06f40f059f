"""Runs the cluster's rules over the store, in the processor that owns partition 0."""

import time
from collections.abc import Collection, Iterator, Mapping

import msgspec
import pyarrow as pa

from rackpulse.analysis.queries import select
from rackpulse.config.alerts import AlertSettings
from rackpulse.model import Alert
from rackpulse.model.readings import MICRO
from rackpulse.model.rules import is_node_rule
from rackpulse.processors.failures import Failures, read_failures
from rackpulse.processors.rules.cluster.backlogs import Backlog, Backlogs
from rackpulse.processors.rules.cluster.checks import forget_checks, judge_check, new_checks
from rackpulse.processors.rules.cluster.engine import ClusterRules, ClusterState
from rackpulse.processors.rules.cluster.journal import Entry, Journal
from rackpulse.processors.rules.cluster.last_seen import Pulses
from rackpulse.processors.rules.cluster.liveness import Pulse
from rackpulse.processors.rules.cluster.orphans import Orphans
from rackpulse.processors.rules.cluster.processors import judge_backlogs, judge_dead_letters, judge_failures
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.processors.rules.jobs.steps import STEP_US
from rackpulse.processors.rules.silences import Silences
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.alerts import from_row, to_row
from rackpulse.sinks.tables.schemas import ALERTS, CHECKS
from rackpulse.sinks.tables.table import Slice, Table
from rackpulse.sinks.views.queries import listing, scan_files
from rackpulse.stream.interface import Outgoing, Partition

ROUND_EVERY_S = 10
_ROUND_S = 8
_SAVE_EVERY_US = _SWEEP_EVERY_US = 60 * MICRO
_SKIP_US = 300 * MICRO
_WRITER = "cluster-rules"
"""Stands in the alerts table as a partition does, with generations for offsets."""


class ClusterWatch:
    """One thread at a time may use it."""

    def __init__(self, store: Store, settings: AlertSettings, failures: Failures | None = None) -> None:
        self._store, self._limits = store, settings.thresholds
        self._failures = failures or Failures()
        self._backlogs = Backlogs()
        self._rules = ClusterRules(settings)
        self._journal = Journal(store.cluster_rules_folder)
        self._pulses = Pulses(store.checkpoints_folder)
        self._history = StoredHistory(store)
        self._orphans = Orphans(settings.thresholds.forget_after_days)
        with store.errors():
            self._alerts = Table(store.table_folder(ALERTS), ALERTS)
        self._silences = Silences(settings.silences)
        self._forget_after_s = settings.thresholds.forget_after_days * 86_400
        self._check_files: Collection[str] = ()
        self._entry: Entry | None = None
        self._on_disk = self._handed_over = self._saved_us = self._swept_us = 0
        self._job_failures = 0

    def run_round(
        self,
        now_us: int,
        all_published: bool,
        ends: Mapping[Partition, int] | None = {},
        is_last: bool = False,
    ) -> list[Outgoing]:
        """Store new alerts, and give them to publish. `all_published` is about those given before.

        `ends` are the stream's end offsets as of `now_us`, or None if it does not answer.
        """
        with self._failures.containing("run the cluster's rules"):
            return self._round(now_us, all_published, ends, is_last)
        self._entry = None
        return []

    def take_up_checks(self, now_us: int) -> None:
        """Store the alerts of new checks, whether or not a processor runs. One that does publishes them."""
        with self._store.errors():
            while True:
                entry = self._current_entry()
                if not (revisions := self._judge_checks(now_us)) or self._record(entry, revisions, now_us):
                    return self._keep(entry.outbox, entry.generation)

    def _round(
        self, now_us: int, all_published: bool, ends: Mapping[Partition, int] | None, is_last: bool
    ) -> list[Outgoing]:
        entry = self._current_entry()
        has_sent = all_published and bool(entry.outbox) and self._handed_over == entry.generation
        if has_sent:
            entry.outbox = []
        revisions = self._judge(now_us, ends)
        is_due = revisions or has_sent or is_last or abs(now_us - self._saved_us) >= _SAVE_EVERY_US
        if is_due and not self._record(entry, revisions, now_us):
            return []
        unsent = [(made, revision) for made, revision in entry.outbox if made > self._handed_over]
        self._keep(unsent, entry.generation)
        self._handed_over = entry.generation
        return [revision.to_message() for _, revision in unsent if revision.is_published]

    def _record(self, entry: Entry, revisions: list[Revision], now_us: int) -> bool:
        """Save the next generation, and say whether nobody else came first."""
        entry.generation, entry.state = entry.generation + 1, self._rules.state
        entry.outbox += [(entry.generation, revision) for revision in revisions]
        if not self._journal.save(entry):
            self._entry = None
            return False
        self._on_disk, self._saved_us = entry.generation, now_us
        return True

    def _current_entry(self) -> Entry:
        if self._entry is None or self._journal.generation() != self._on_disk:
            # The table first: read later, a rival's new rows would lift a stale entry above the rival's own.
            self._alerts.refresh()
            stored = self._alerts.stored_offset(_WRITER) - 1
            self._entry = self._journal.load()
            self._on_disk, self._handed_over, self._rules.state = self._entry.generation, 0, self._entry.state
            self._check_files = ()
            self._keep(self._entry.outbox, self._entry.generation)
            # If the journal was lost, the table would skip the generations that it has had.
            self._entry.generation = max(self._entry.generation, stored)
        return self._entry

    def _judge(self, clock_us: int, ends: Mapping[Partition, int] | None) -> list[Revision]:
        """Each group of rules fails alone, so that the alert about it can still be raised."""
        deadline_s, now_us = time.monotonic() + _ROUND_S, self._rules.state.correction.apply(clock_us)
        pulses = self._pulses.read(now_us)
        self._history.refresh()  # After the checkpoints, so that the tables have all that they speak of.
        backlogs = self._backlogs.measure(
            None if ends is None else {partition.id: end for partition, end in ends.items()},
            {name: one.offset for name, one in self._pulses.partitions.items()},
            clock_us,
        )
        revisions = self._judge_processors(backlogs, now_us)
        with self._failures.containing("look for silent nodes and wrong clocks"):
            revisions += self._rules.hear(pulses, clock_us, backlogs, is_listening=ends is not None)
        of_jobs, has_caught_up = self._follow_jobs(now_us, deadline_s)
        revisions += of_jobs
        if self._rules.is_sure_of_time:
            revisions += self._judge_checks(now_us)
        if self._rules.is_sure_of_time and abs(now_us - self._swept_us) >= _SWEEP_EVERY_US:
            self._swept_us = now_us
            revisions += self._close_orphans(pulses, revisions, has_caught_up, now_us)
        return revisions

    def _judge_processors(self, backlogs: Mapping[str, Backlog], now_us: int) -> list[Revision]:
        state, limits = self._rules.state, self._limits
        if not state.hearings and state.dead_letters.totals is None:  # In a new store, none is old.
            state.dead_letters.totals = {}
        with self._failures.containing("raise alerts about the processors"):
            judge_backlogs(backlogs, state.pipeline, limits, now_us)
            judge_dead_letters(self._pulses.partitions, state.dead_letters, state.pipeline, limits, now_us)
            judge_failures(read_failures(self._store.storage), state.pipeline, limits, now_us)
        return state.pipeline.take_revisions(now_us, self._silences)

    def _judge_checks(self, now_us: int) -> list[Revision]:
        state, revisions = self._rules.state.checks, list[Revision]()
        with self._failures.containing("raise the alerts of checks"):
            revisions += self._new_checks(now_us)
        return revisions + forget_checks(state, now_us, self._forget_after_s, self._silences)

    def _new_checks(self, now_us: int) -> Iterator[Revision]:
        state = self._rules.state.checks
        if (files := self._history.spans(CHECKS).keys()) and files != self._check_files:
            for check in new_checks(
                self._store, state, (now_us - round(self._forget_after_s * MICRO), 2**62)
            ):
                yield from judge_check(check, state, self._silences)
            self._check_files = files

    def _close_orphans(
        self, pulses: Mapping[str, Pulse], revisions: list[Revision], has_caught_up: bool, now_us: int
    ) -> list[Revision]:
        followed = self._rules.alert_ids() | {one.alert.id for one in revisions}
        with self._failures.containing("look for alerts that no rule follows"):
            # Job rules that go over lost ground may yet come to their own alerts.
            firing = [one for one in self._firing() if has_caught_up or is_node_rule(one[0].rule)]
            return self._orphans.sweep(firing, pulses, self._rules.nodes, followed, now_us)
        return []

    def _follow_jobs(self, now_us: int, deadline_s: float) -> tuple[list[Revision], bool]:
        """Also say whether they got to the end."""
        revisions: list[Revision] = []
        whole = msgspec.msgpack.encode(self._rules.state)
        with self._failures.containing("run the job rules"):
            for chunk in self._rules.follow_jobs(self._history):
                whole = msgspec.msgpack.encode(self._rules.state)
                revisions += chunk
                self._job_failures = 0
                if time.monotonic() > deadline_s:
                    return revisions, False
            return revisions, True
        failed_at_us = self._rules.state.judged_until_us
        self._rules.state = msgspec.msgpack.decode(whole, type=ClusterState)
        self._history = StoredHistory(self._store)  # After some errors, DuckDB refuses all further queries.
        self._job_failures += 1
        if self._job_failures > 1:  # The same rows would stop them in every round.
            self._rules.state.judged_until_us = min(failed_at_us + _SKIP_US, now_us) // STEP_US * STEP_US
        return revisions, False

    def _firing(self) -> list[tuple[Alert, bool]]:
        files = listing([self._alerts.folder / path for path in self._history.spans(ALERTS)])
        rows = select(
            self._history.connection,
            f"""WITH revisions AS NOT MATERIALIZED (
                SELECT * REPLACE (  -- Older rows lack these.
                    coalesce(updated_at, started_at) AS updated_at,
                    coalesce(jobs, '[]') AS jobs,
                    coalesce(silenced, false) AS silenced
                ) FROM {scan_files(files, ALERTS.schema)}
            )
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
