"""One round of the cluster's rules. It is told the time, so that history and simulations can drive it too."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.events import NAMESAKE_MARK
from rackpulse.model.readings import MICRO
from rackpulse.processors.rules.cluster.backlogs import Backlog
from rackpulse.processors.rules.cluster.checks import CheckState
from rackpulse.processors.rules.cluster.clocks import (
    Correction,
    Vote,
    correct,
    judge_clocks,
    own_clock_finding,
    take_vote,
)
from rackpulse.processors.rules.cluster.liveness import (
    Heard,
    Hearing,
    Pulse,
    heard,
    note_pulses,
    retire_old_nodes,
    watermark_us,
)
from rackpulse.processors.rules.cluster.processors import DeadLetterCounts
from rackpulse.processors.rules.cluster.silence import judge_silence
from rackpulse.processors.rules.episodes import Episodes, Revision
from rackpulse.processors.rules.history import History
from rackpulse.processors.rules.jobs.engine import judge_jobs
from rackpulse.processors.rules.jobs.state import JobState
from rackpulse.processors.rules.jobs.steps import STEP_US, Step, read_steps
from rackpulse.processors.rules.silences import Silences

_DEAF_AFTER_US = 90 * MICRO
"""After so long a break between rounds, every node gets its time to be heard again."""
_SURE_AFTER_US = 600 * MICRO
_SAME_DAY_US = 86_400 * MICRO
_MOST_UNCORRECTED_S = 60
_OLDEST_US = 6 * 3600 * MICRO
_CHUNK_US = 300 * MICRO


class ClusterState(msgspec.Struct):
    """New fields need a default."""

    hearings: dict[str, Hearing] = {}
    presence: Episodes = msgspec.field(default_factory=Episodes)
    """These go by the processor's corrected clock, and the jobs' by their samples'."""
    jobs: dict[str, JobState] = {}
    job_episodes: Episodes = msgspec.field(default_factory=Episodes)
    judged_until_us: int = 0
    checks: CheckState = msgspec.field(default_factory=CheckState)
    now_us: int = 0
    """Of the last round, by the corrected clock."""
    correction: Correction = msgspec.field(default_factory=Correction)
    pipeline: Episodes = msgspec.field(default_factory=Episodes)
    """About the processors themselves."""
    dead_letters: DeadLetterCounts = msgspec.field(default_factory=DeadLetterCounts)


class ClusterRules:
    def __init__(self, settings: AlertSettings) -> None:
        self.state = ClusterState()
        self.nodes: dict[str, Heard] = {}
        """As of the last call to `hear`, without those that are retired."""
        self._limits, self._silences = settings.thresholds, Silences(settings.silences)
        self.is_sure_of_time = False
        """Whether a node has borne our date out, or none has for long. Until then, nothing lapses by age."""
        self._now_us = self._listening_since_us = 0
        self._vote = Vote()

    def alert_ids(self) -> set[str]:
        state = self.state
        kinds = (state.presence, state.job_episodes, state.checks.episodes, state.pipeline)
        return {alert_id for episodes in kinds for alert_id in episodes.alert_ids()}

    def hear(
        self,
        pulses: Mapping[str, Pulse],
        clock_us: int,
        backlogs: Mapping[str, Backlog] = {},
        is_listening: bool = True,
    ) -> list[Revision]:
        """`backlogs` are by partition. While the stream is out of reach, we are not listening."""
        state, now_us = self.state, self.state.correction.apply(clock_us)
        if now_us < state.now_us:
            state.presence.interrupt(now_us)
            state.pipeline.interrupt(now_us)
        if not 0 <= now_us - self._now_us <= _DEAF_AFTER_US or not is_listening:
            self._listening_since_us, self.is_sure_of_time = now_us, False
        self._now_us = state.now_us = now_us
        note_pulses(state.hearings, pulses, now_us)
        self._list_nodes(pulses, backlogs)
        if vote := take_vote(self.nodes.values(), self._limits, now_us):
            # Our clock may just have been stepped.
            if vote.is_against_us and abs(vote.ahead_s - self._vote.ahead_s) > self._limits.clock_skew_s:
                self._listening_since_us = now_us
                self._list_nodes(pulses, backlogs)
            self._follow_vote(vote)
        judge_silence(self.nodes, state.presence, self._limits, now_us)
        state.presence.close(self._is_of_retired_node, now_us, "the node is retired")
        return [
            revision
            for episodes in (state.presence, state.pipeline)
            for revision in episodes.take_revisions(now_us, self._silences)
        ]

    def _list_nodes(self, pulses: Mapping[str, Pulse], backlogs: Mapping[str, Backlog]) -> None:
        now_us, since_us = self._now_us, self._listening_since_us
        hearings = {name: self.state.hearings[name] for name in pulses}
        self.is_sure_of_time = (
            self.is_sure_of_time
            or now_us - since_us >= _SURE_AFTER_US
            or not pulses
            or any(abs(pulse.ts_us - now_us) < _SAME_DAY_US for pulse in pulses.values())
        )
        reported = self.state.presence.open.get("node_silent", {})
        forget_after_s = self._limits.forget_after_days * 86_400
        self.nodes = {}
        for name in retire_old_nodes(hearings, now_us, forget_after_s, self.is_sure_of_time, reported):
            backlog = backlogs.get(pulses[name].partition, Backlog())
            node = heard(pulses[name], hearings[name], backlog, since_us, now_us)
            # A namesake is retired as soon as it ends, since that is the cure of a fault.
            if node.is_sending or NAMESAKE_MARK not in name:
                self.nodes[name] = node

    def _follow_vote(self, vote: Vote) -> None:
        state, now_us = self.state, self._now_us
        self._vote = vote
        if not vote.is_against_us:  # Otherwise our clock is in doubt, and no measure for any other.
            judge_clocks(self.nodes, vote, state.presence, self._limits, now_us)
            finding = own_clock_finding(state.correction, vote, self._limits)
            state.pipeline.observe("clock_skew", {"": finding}, now_us)
        if step_us := correct(state.correction, vote, self._limits, now_us):
            self._listening_since_us = now_us + step_us
            for hearing in state.hearings.values():
                hearing.ahead_s = None

    def _is_of_retired_node(self, rule: str, subject: str) -> bool:
        return rule != "pipeline_outage" and subject not in self.nodes

    def follow_jobs(self, history: History) -> Iterator[list[Revision]]:
        """Judge the steps that have been stored whole since, a chunk at a time. The caller may stop early."""
        state, skewed = self.state, self.state.presence.open.get("clock_skew", {}).keys()
        # If our clock is a little slow, follow the nodes at once. If it is far off, wait for its correction.
        slow_s = min(max(self._vote.ahead_s, 0), _MOST_UNCORRECTED_S)
        ahead_us = self._now_us + round((self._limits.clock_skew_s + slow_s) * MICRO)
        nodes = {
            name: one for name, one in self.nodes.items() if name not in skewed and one.pulse.ts_us < ahead_us
        }
        if not self.nodes and self.is_sure_of_time:  # All are retired, and their jobs' alerts must end.
            yield self.judge_step(Step(self._now_us, [], set()))
        if not nodes:
            return
        # A partition that has stalled has its own alert, and must not keep all other jobs unjudged.
        sending = [
            one for one in nodes.values() if one.is_sending and one.backlog.stalled_s < self._limits.backlog_s
        ]
        newest = max(nodes.values(), key=lambda one: one.pulse.ts_us)
        until_us = watermark_us(sending or [newest]) // STEP_US * STEP_US
        reaches_us = [
            one.pulse.reach_us for name, one in self.nodes.items() if one.is_sending and name not in skewed
        ]
        # Every clock was stepped back, and not ours alone.
        if sending and state.judged_until_us > max(ahead_us, *reaches_us):
            state.judged_until_us = until_us
        state.judged_until_us = max(state.judged_until_us, until_us - _OLDEST_US)
        alive = {name for name, one in self.nodes.items() if one.is_sending}
        while (since_us := state.judged_until_us) < until_us:
            end_us = min(since_us + _CHUNK_US, until_us)
            steps = list(read_steps(history, since_us, end_us, without=self.nodes.keys() - nodes.keys()))
            steps = steps or [Step(end_us, [], set())]  # Time passes even if no GPU reports.
            state.judged_until_us = end_us
            yield [revision for step in steps for revision in self.judge_step(step, alive)]

    def judge_step(self, step: Step, sending: Collection[str] = ()) -> list[Revision]:
        episodes = self.state.job_episodes
        judge_jobs(step, self.state.jobs, episodes, self._limits, sending)
        episodes.forget(step.end_us)
        return episodes.take_revisions(step.end_us, self._silences)
