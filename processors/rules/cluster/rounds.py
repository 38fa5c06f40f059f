"""One round of the cluster rules over the store. Each group of rules fails alone, so the others still run."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.rules import is_node_rule
from rackpulse.model.units import MICRO, MINUTE_US
from rackpulse.processors.failures import Failures, read_failures
from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster import processors
from rackpulse.processors.rules.cluster.alert_writer import AlertWriter
from rackpulse.processors.rules.cluster.backlogs import Backlog, Backlogs
from rackpulse.processors.rules.cluster.checks import forget_checks, judge_check, new_checks
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.cluster.last_seen import LastSeen
from rackpulse.processors.rules.cluster.orphans import Orphans, firing_alerts
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.rules.history import StoredHistory
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.storage.s3_access import BucketUnavailableError
from rackpulse.sinks.storage.store import Store, StoreFullError
from rackpulse.sinks.tables.actions import action_log
from rackpulse.sinks.tables.damage import noticing_damage
from rackpulse.sinks.tables.schemas.catalogue import CHECKS
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.stream.interface import Outgoing, Partition
from rackpulse.system.errors import DamageFoundError

ROUND_TIMEOUT_S = 8
"""After this long, the job rules leave the rest of their work to the next round."""
_SWEEP_EVERY_US = MINUTE_US


class Rounds:
    """Its methods block, and it is not thread-safe."""

    def __init__(self, store: Store, settings: AlertSettings) -> None:
        self._store, self.failures = store, Failures()
        self._rules, self._writer = ClusterRules(settings), AlertWriter(store)
        self._last_seen, self._history = LastSeen(Checkpoints(store.storage)), StoredHistory(store)
        self._backlogs, self._orphans = Backlogs(), Orphans()
        self._judged_check_files: Sequence[DataFile] = ()
        self._swept_us = self._job_failures = 0

    def adopt(self, settings: AlertSettings, responses: Responses) -> None:
        with self.failures.containing("apply the new settings to the cluster's rules"):
            if settings != self._rules.settings:  # A rule that was failing may have been fixed or removed.
                for rule in self._rules.window_rules:
                    self.failures.clear(rule.task)
            self._rules.adopt(settings, responses)

    def run(
        self,
        clock_us: int,
        all_published: bool,
        ends: Mapping[Partition, int] | None = {},
        is_last: bool = False,
    ) -> list[Outgoing]:
        """Run all rules, store their new alerts, and return the messages to publish.

        `all_published` says whether the messages of all earlier rounds have been published. `ends` are the
        stream's end offsets at `clock_us`, or None if the stream cannot be reached.
        """
        with self.failures.containing("run the cluster's rules"), self._store.errors():
            if ends is None and self._writer.has_rival():  # Only we are cut off, and another leads.
                return []
            self._load_state()
            return self._writer.finish_round(self._judge(clock_us, ends), clock_us, all_published, is_last)
        self._writer.discard_state()
        return []

    def store_check_alerts(self, now_us: int) -> None:
        """Store the alerts of new fabric checks without a processor. The next one to run publishes them."""
        with self._store.errors():
            settings = self._rules.settings
            self._rules.adopt(settings, Responses(settings.silences, action_log(self._store.storage).read()))
            while True:
                self._load_state()
                if not (revisions := self._judge_checks(now_us)) or self._writer.commit(revisions, now_us):
                    return

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """End the block quietly on a transient error, so that no rows are skipped because of it."""
        transient = suppress(DamageFoundError, BucketUnavailableError, StoreFullError)
        with transient, self._store.errors(), noticing_damage(self._store, ROUND_TIMEOUT_S):
            yield

    def _load_state(self) -> None:
        if (state := self._writer.current_state()) is not self._rules.state:
            self._rules.state, self._judged_check_files = state, ()

    def _judge(self, clock_us: int, ends: Mapping[Partition, int] | None) -> list[Revision]:
        deadline_s = time.monotonic() + ROUND_TIMEOUT_S
        now_us = self._rules.state.correction.apply(clock_us)
        samples = self._last_seen.read(now_us)
        self._history.refresh()  # After the checkpoints, so that the tables have all rows that they cover.
        backlogs = self._backlogs.measure(
            None if ends is None else {partition.id: end for partition, end in ends.items()},
            {name: summary.offset for name, summary in self._last_seen.partitions.items()},
            clock_us,
        )
        revisions = self._rules.respond(samples, now_us) + self._judge_processors(backlogs, now_us)
        with self.failures.containing("read the nodes' states in the scheduler"), self._reading():
            self._rules.powered_down = self._history.powered_down_nodes(now_us)
        with self.failures.containing("look for silent nodes and wrong clocks"):
            revisions += self._rules.judge_nodes(samples, clock_us, backlogs, is_listening=ends is not None)
        for rule in self._rules.window_rules:
            if self.failures.is_due(rule.task):
                with self.failures.containing(rule.task), self._reading():
                    revisions += self._rules.judge_window(rule, self._history, samples, now_us)
        of_jobs, jobs_are_current = self._judge_jobs(now_us, deadline_s)
        revisions += of_jobs
        if self._rules.is_sure_of_time:
            revisions += self._judge_checks(now_us)
            if abs(now_us - self._swept_us) >= _SWEEP_EVERY_US:
                self._swept_us = now_us
                revisions += self._close_orphans(samples, revisions, jobs_are_current, now_us)
        return revisions

    def _judge_processors(self, backlogs: Mapping[str, Backlog], now_us: int) -> list[Revision]:
        state, limits, responses = self._rules.state, self._rules.limits, self._rules.responses
        if not state.liveness and state.dead_letters.totals is None:
            state.dead_letters.totals = {}  # In a new store, every dead letter is recent.
        observe = partial(state.pipeline.observe, ts_us=now_us)
        with self.failures.containing("raise alerts about the processors"):
            observe("pipeline_backlog", processors.judge_backlogs(backlogs, limits))
            partitions, counts = self._last_seen.partitions, state.dead_letters
            observe("dead_letters", processors.judge_dead_letters(partitions, counts, limits, now_us))
            observe("processor_error", processors.judge_failures(read_failures(self._store.storage), limits))
            observe("drain_breaker", processors.judge_breaker(responses.actions.breaker_trip))
        return state.pipeline.take_revisions(now_us, responses)

    def _judge_jobs(self, now_us: int, deadline_s: float) -> tuple[list[Revision], bool]:
        """Return the job rules' revisions, and whether the rules have reached the newest stored rows."""
        revisions: list[Revision] = []
        with self.failures.containing("run the job rules"):
            with self._reading():
                for chunk in self._rules.follow_jobs(self._history):
                    revisions += chunk
                    self._job_failures = 0
                    if time.monotonic() > deadline_s:
                        return revisions, False
                return revisions, True
            return revisions, False
        self._history = StoredHistory(self._store)  # After some errors, DuckDB refuses all further queries.
        self._job_failures += 1
        if self._job_failures > 1:  # Otherwise the same rows would stop the job rules in every round.
            self._rules.skip_job_chunk(now_us)
        return revisions, False

    def _judge_checks(self, now_us: int) -> list[Revision]:
        state, revisions = self._rules.state.checks, list[Revision]()
        forget_after_s = self._rules.limits.forget_after_s
        with self.failures.containing("raise the alerts of checks"), self._reading():
            if (files := self._history.files(CHECKS)) and files != self._judged_check_files:
                for check in new_checks(self._store, state, now_us - round(forget_after_s * MICRO)):
                    revisions += judge_check(check, state, self._rules.responses)
                self._judged_check_files = files
        return revisions + forget_checks(state, now_us, forget_after_s, self._rules.responses)

    def _close_orphans(
        self, samples: Mapping[str, LastSample], new: list[Revision], jobs_are_current: bool, now_us: int
    ) -> list[Revision]:
        rules = self._rules
        tracked_ids = rules.alert_ids() | {revision.alert.id for revision in new}
        with self.failures.containing("look for alerts that no rule follows"), self._reading():
            # Job rules that are still catching up may yet find their earlier alerts again.
            stored = firing_alerts(self._history)
            firing = [one for one in stored if jobs_are_current or is_node_rule(one.alert.rule)]
            return self._orphans.sweep(firing, samples, rules.nodes, tracked_ids, rules.limits, now_us)
        return []
