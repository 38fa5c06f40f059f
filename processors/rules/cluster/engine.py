"""One round of the cluster's rules. It is told the time, so that history and simulations can drive it too."""

from collections.abc import Collection, Iterator, Mapping

import msgspec

from rackpulse.model.events import NAMESAKE_MARK
from rackpulse.model.readings import MICRO
from rackpulse.model.settings import Settings
from rackpulse.processors.rules.cluster.checks import CheckState
from rackpulse.processors.rules.cluster.clocks import judge_clocks
from rackpulse.processors.rules.cluster.hearing import Heard, Hearing, Pulse, listen, watermark_us
from rackpulse.processors.rules.cluster.silence import judge_silence
from rackpulse.processors.rules.episodes import Episodes, Revision
from rackpulse.processors.rules.history import History
from rackpulse.processors.rules.jobs.engine import judge_jobs
from rackpulse.processors.rules.jobs.state import JobState
from rackpulse.processors.rules.jobs.steps import STEP_US, Step, read_steps
from rackpulse.processors.rules.silences import Silences

_DEAF_AFTER_US = 90 * MICRO
"""After so long a break between rounds, every node gets its time to be heard again."""
_OLDEST_US = 6 * 3600 * MICRO
_CHUNK_US = 300 * MICRO


class ClusterState(msgspec.Struct):
    """New fields need a default."""

    hearings: dict[str, Hearing] = {}
    presence: Episodes = msgspec.field(default_factory=Episodes)
    """These go by the processor's clock, and the jobs' by their samples'."""
    jobs: dict[str, JobState] = {}
    job_episodes: Episodes = msgspec.field(default_factory=Episodes)
    judged_until_us: int = 0
    checks: CheckState = msgspec.field(default_factory=CheckState)


class ClusterRules:
    def __init__(self, settings: Settings) -> None:
        self.state = ClusterState()
        self.nodes: dict[str, Heard] = {}
        """As of the last call to `hear`, without those that are retired."""
        self._limits, self._silences = settings.alert_thresholds, Silences(settings.silences)
        self._now_us = self._listening_since_us = 0

    def alert_ids(self) -> set[str]:
        state = self.state
        return state.presence.alert_ids() | state.job_episodes.alert_ids() | state.checks.episodes.alert_ids()

    def hear(self, pulses: Mapping[str, Pulse], now_us: int) -> list[Revision]:
        if not 0 <= now_us - self._now_us <= _DEAF_AFTER_US:
            self._listening_since_us = now_us
        self._now_us, episodes = now_us, self.state.presence
        forget_after_s = self._limits.forget_after_days * 86_400
        heard = listen(self.state.hearings, pulses, now_us, self._listening_since_us, forget_after_s)
        # A namesake is retired as soon as it ends, since that is the cure of a fault.
        self.nodes = {name: one for name, one in heard.items() if one.is_sending or NAMESAKE_MARK not in name}
        judge_silence(self.nodes, episodes, self._limits, now_us)
        judge_clocks(self.nodes, episodes, self._limits, now_us)
        episodes.close(self._is_of_retired_node, now_us, "the node is retired")
        return episodes.take_revisions(now_us, self._silences)

    def _is_of_retired_node(self, rule: str, subject: str) -> bool:
        return rule != "pipeline_outage" and subject not in self.nodes

    def follow_jobs(self, history: History) -> Iterator[list[Revision]]:
        """Judge the steps that have been stored whole since, a chunk at a time. The caller may stop early."""
        state, skewed = self.state, self.state.presence.open.get("clock_skew", {}).keys()
        ahead_us = self._now_us + round(self._limits.clock_skew_s * MICRO)
        nodes = {
            name: one for name, one in self.nodes.items() if name not in skewed and one.pulse.ts_us < ahead_us
        }
        if not self.nodes:  # All are retired, and their jobs' alerts must end.
            yield self.judge_step(Step(self._now_us, [], set()))
        if not nodes:
            return
        sending = [one.pulse for one in nodes.values() if one.is_sending]
        until_us = watermark_us(sending or [max(one.pulse for one in nodes.values())]) // STEP_US * STEP_US
        if state.judged_until_us > ahead_us:  # Our own clock was stepped back.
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
