"""The rules for silent nodes, clocks and jobs. They are told the time, so a backtest can drive them too."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

import msgspec

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.events import DUPLICATE_NAME_SEPARATOR
from rackpulse.model.units import DAY_US, HOUR_US, MICRO
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster.backlogs import Backlog
from rackpulse.processors.rules.cluster.checks import CheckState
from rackpulse.processors.rules.cluster.clocks import ClockCorrection, Vote, node_clock_verdicts, take_vote
from rackpulse.processors.rules.cluster.custom import WindowRule
from rackpulse.processors.rules.cluster.liveness import (
    Liveness,
    TrackedNode,
    record_samples,
    retire_old_nodes,
    track,
    watermark_us,
)
from rackpulse.processors.rules.cluster.processors import DeadLetterCounts
from rackpulse.processors.rules.cluster.silent_nodes import judge_silent_nodes
from rackpulse.processors.rules.episodes import Episodes, Revision
from rackpulse.processors.rules.history import History, StoredHistory
from rackpulse.processors.rules.jobs.engine import judge_jobs
from rackpulse.processors.rules.jobs.state import JobState
from rackpulse.processors.rules.jobs.steps import STEP_US, Step, read_steps
from rackpulse.processors.rules.responses import Responses

_MAX_ROUND_GAP_US = 90 * MICRO
"""After a longer break between rounds, every node's silence is counted from zero again."""
_SURE_AFTER_US = 600 * MICRO
"""If no node confirms our date for this long, we go by our own clock."""
_SAME_DAY_US = DAY_US
_MAX_UNCORRECTED_S = 60
JOB_LOOKBACK_US = 6 * HOUR_US
JOB_CHUNK_US = 300 * MICRO
_CHUNK_NODE_STEPS = 10_000
"""This bounds a chunk's nodes times its steps, because all of them are in memory at once."""


class ClusterState(msgspec.Struct):
    """What the cluster rules keep between rounds, in the journal. New fields need a default."""

    liveness: dict[str, Liveness] = msgspec.field(default_factory=dict, name="hearings")
    presence: Episodes = msgspec.field(default_factory=Episodes)
    """The episodes about nodes' silence and clocks, timed by the processor's corrected clock."""
    jobs: dict[str, JobState] = {}
    job_episodes: Episodes = msgspec.field(default_factory=Episodes)
    """These are timed by the jobs' samples, as is `judged_until_us`."""
    judged_until_us: int = 0
    checks: CheckState = msgspec.field(default_factory=CheckState)
    now_us: int = 0
    """The corrected time of the last round."""
    correction: ClockCorrection = msgspec.field(default_factory=ClockCorrection)
    pipeline: Episodes = msgspec.field(default_factory=Episodes)
    """The episodes about the processors themselves."""
    dead_letters: DeadLetterCounts = msgspec.field(default_factory=DeadLetterCounts)
    windows: Episodes = msgspec.field(default_factory=Episodes)
    """The episodes of custom rules over log lines and windows."""
    last_action: int = 0
    """The number of the store's latest action when the repairs were last applied."""
    repaired_us: dict[str, int] = {}
    """By node, the time of its last sample before its latest repair. No window reaches back beyond it."""


class ClusterRules:
    def __init__(self, settings: AlertSettings) -> None:
        self.state = ClusterState()
        self.nodes: dict[str, TrackedNode] = {}
        """The nodes that are not retired, as of the last call to `judge_nodes`."""
        self.is_sure_of_time = False
        """Whether a node has confirmed our date, or we have stopped waiting. Until then, nothing expires."""
        self.powered_down: Collection[str] = ()
        """The nodes that the scheduler has switched off."""
        self._configure(settings)
        self.responses = Responses(settings.silences)
        self._now_us = self._listening_since_us = 0
        self._vote = Vote()

    def _configure(self, settings: AlertSettings) -> None:
        self.window_rules = [
            WindowRule(name, rule, settings.thresholds)
            for name, rule in settings.custom_rules.items()
            if rule.needs_history
        ]
        self.settings, self.limits = settings, settings.thresholds

    def adopt(self, settings: AlertSettings, responses: Responses) -> None:
        self.responses = responses
        if settings != self.settings:
            self._configure(settings)

    def respond(self, samples: Mapping[str, LastSample], now_us: int) -> list[Revision]:
        """Apply the responses to the alerts that would otherwise change only with new samples."""
        state, actions = self.state, self.responses.actions
        for node, repair in actions.repairs.items():
            if repair.number > state.last_action:
                state.windows.repair(repair)
                state.checks.repair(repair)
                if node in samples:
                    state.repaired_us[node] = samples[node].ts_us
        state.last_action = max(state.last_action, actions.last_number)
        names = {rule.name for rule in self.window_rules}
        state.windows.close(lambda rule, _: rule not in names, now_us, "its rule was removed")
        state.windows.forget(now_us)
        of_windows = state.windows.take_revisions(now_us, self.responses)
        return of_windows + state.job_episodes.take_revisions(state.judged_until_us, self.responses)

    def judge_window(
        self, rule: WindowRule, history: StoredHistory, samples: Mapping[str, LastSample], now_us: int
    ) -> list[Revision]:
        rule.judge(history, samples, self.state.repaired_us, self.state.windows, now_us)
        return self.state.windows.take_revisions(now_us, self.responses)

    def alert_ids(self) -> set[str]:
        state = self.state
        kinds = (state.presence, state.job_episodes, state.checks.episodes, state.pipeline, state.windows)
        return {alert_id for episodes in kinds for alert_id in episodes.alert_ids()}

    def judge_nodes(
        self,
        samples: Mapping[str, LastSample],
        clock_us: int,
        backlogs: Mapping[str, Backlog] = {},
        is_listening: bool = True,
    ) -> list[Revision]:
        """Look for silent nodes and wrong clocks. `is_listening` is false while the stream is unreachable."""
        state, now_us = self.state, self.state.correction.apply(clock_us)
        if now_us < state.now_us:
            state.presence.interrupt(now_us)
            state.pipeline.interrupt(now_us)
        if not 0 <= now_us - self._now_us <= _MAX_ROUND_GAP_US or not is_listening:
            self._listening_since_us, self.is_sure_of_time = now_us, False
        self._now_us = state.now_us = now_us
        record_samples(state.liveness, samples, now_us)
        self._track_nodes(samples, backlogs)
        if vote := take_vote(self.nodes.values(), self.limits, now_us):
            if vote.is_against_us and abs(vote.ahead_s - self._vote.ahead_s) > self.limits.clock_skew_s:
                self._listening_since_us = now_us  # Our clock may have been stepped, which is no silence.
                self._track_nodes(samples, backlogs)
            self._judge_clocks(vote)
        judge_silent_nodes(self.nodes, self.powered_down, state.presence, self.limits, now_us)
        state.presence.close(self._is_about_retired_node, now_us, "the node is retired")
        of_nodes = state.presence.take_revisions(now_us, self.responses)
        return of_nodes + state.pipeline.take_revisions(now_us, self.responses)

    def _track_nodes(self, samples: Mapping[str, LastSample], backlogs: Mapping[str, Backlog]) -> None:
        now_us, since_us = self._now_us, self._listening_since_us
        known = {name: self.state.liveness[name] for name in samples}
        self.is_sure_of_time = (
            self.is_sure_of_time
            or now_us - since_us >= _SURE_AFTER_US
            or not samples
            or any(abs(sample.ts_us - now_us) < _SAME_DAY_US for sample in samples.values())
        )
        alerted = self.state.presence.open.get("node_silent", {})
        forget_after_s = self.limits.forget_after_s
        self.nodes = {}
        for name in retire_old_nodes(known, now_us, forget_after_s, self.is_sure_of_time, alerted):
            backlog = backlogs.get(samples[name].partition, Backlog())
            node = track(samples[name], known[name], backlog, since_us, now_us)
            # An agent with a duplicate host name is dropped once it stops, since that is how it is fixed.
            if node.is_sending or DUPLICATE_NAME_SEPARATOR not in name:
                self.nodes[name] = node

    def _judge_clocks(self, vote: Vote) -> None:
        state, limits, now_us = self.state, self.limits, self._now_us
        self._vote = vote
        if not vote.is_against_us:  # While our own clock is in doubt, no other is measured against it.
            verdicts = node_clock_verdicts(self.nodes, vote, limits, now_us)
            state.presence.observe("clock_skew", verdicts, now_us)
            state.pipeline.observe("clock_skew", {"": state.correction.finding(vote, limits)}, now_us)
        if step_us := state.correction.follow(vote, limits, now_us):
            self._listening_since_us = now_us + step_us
            for liveness in state.liveness.values():
                liveness.ahead_s = None

    def _is_about_retired_node(self, rule: str, subject: str) -> bool:
        return rule != "pipeline_outage" and subject not in self.nodes

    def follow_jobs(self, history: History) -> Iterator[list[Revision]]:
        """Run the job rules over the newly stored rows, a chunk at a time. The caller may stop early."""
        state, limits = self.state, self.limits
        skewed = state.presence.open.get("clock_skew", {}).keys()
        # If our clock is a little slow, follow the nodes at once. If it is far off, wait for its correction.
        slow_s = min(max(self._vote.ahead_s, 0), _MAX_UNCORRECTED_S)
        latest_us = self._now_us + round((limits.clock_skew_s + slow_s) * MICRO)
        trusted = {
            name: one
            for name, one in self.nodes.items()
            if name not in skewed and one.sample.ts_us < latest_us
        }
        if not self.nodes and self.is_sure_of_time:  # All nodes are retired, and their jobs' alerts must end.
            yield self._judge_chunk([Step(self._now_us, [], set())], ())
        if not trusted:
            return
        # A partition that has stalled has its own alert, and must not hold back all other jobs.
        awaited = [
            one for one in trusted.values() if one.is_sending and one.backlog.stalled_s < limits.backlog_s
        ]
        newest = max(trusted.values(), key=lambda one: one.sample.ts_us)
        until_us = watermark_us(awaited or [newest]) // STEP_US * STEP_US
        sending = {name for name, one in self.nodes.items() if one.is_sending}
        next_samples_us = [self.nodes[name].sample.next_us for name in sending - skewed]
        if awaited and state.judged_until_us > max(latest_us, *next_samples_us):
            state.judged_until_us = until_us  # The nodes' clocks were stepped back along with ours.
        state.judged_until_us = max(state.judged_until_us, until_us - JOB_LOOKBACK_US)
        chunk_us = min(math.ceil(_CHUNK_NODE_STEPS / len(self.nodes)) * STEP_US, JOB_CHUNK_US)
        while (since_us := state.judged_until_us) < until_us:
            end_us = min(since_us + chunk_us, until_us)
            steps = read_steps(history, since_us, end_us, without=self.nodes.keys() - trusted.keys())
            # Time passes even if no GPU reports.
            revisions = self._judge_chunk(steps or [Step(end_us, [], set())], sending)
            state.judged_until_us = end_us
            yield revisions

    def skip_job_chunk(self, now_us: int) -> None:
        """Move the job rules past the rows that they fail on, by the longest chunk."""
        end_us = min(self.state.judged_until_us + JOB_CHUNK_US, now_us)
        self.state.judged_until_us = end_us // STEP_US * STEP_US

    def _judge_chunk(self, steps: Iterable[Step], sending: Collection[str]) -> list[Revision]:
        """After an error the state is as it was before, so the same steps can be judged again."""
        state = self.state
        backup = msgspec.msgpack.encode(ClusterState(jobs=state.jobs, job_episodes=state.job_episodes))
        try:
            return [revision for step in steps for revision in self.judge_step(step, sending)]
        except BaseException:
            before = msgspec.msgpack.decode(backup, type=ClusterState)
            state.jobs, state.job_episodes = before.jobs, before.job_episodes
            raise

    def judge_step(self, step: Step, sending: Collection[str] = ()) -> list[Revision]:
        episodes = self.state.job_episodes
        judge_jobs(step, self.state.jobs, episodes, self.limits, sending)
        episodes.forget(step.end_us)
        return episodes.take_revisions(step.end_us, self.responses)
