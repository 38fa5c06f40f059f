"""How people have responded to alerts: with silences, acknowledgements and repairs."""

from collections.abc import Sequence
from datetime import UTC, datetime

from rackpulse.config.alerts import SilenceSettings
from rackpulse.model.actions import Action, Actions, Silence, silence_of
from rackpulse.model.selections import read_selection

FROM_SETTINGS = "the settings file"


class Responses:
    """The responses at one moment.

    A silence from the settings goes by the time of the samples, so that a backtest can try it. One from the
    store goes by our own clock, so that it holds for a node with a wrong clock, or with a backlog.
    """

    def __init__(self, configured: Sequence[SilenceSettings] = (), actions: Actions | None = None) -> None:
        for number, silence in enumerate(configured, 1):
            read_selection(silence.nodes, f"silence {number}")
        self.actions = actions or Actions()
        self._configured, self._stored = tuple(configured), self.actions.silences(datetime.now(UTC))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Responses) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def _identity(self) -> object:
        return self._configured, tuple(self._stored), self.actions.last_number

    def silences(self, sampled_at: datetime) -> list[Silence]:
        return self._stored + [
            Silence(None, one.nodes, one.rules, one.until, FROM_SETTINGS, one.reason)
            for one in self._configured
            if (one.since or sampled_at) <= sampled_at and (one.until is None or sampled_at < one.until)
        ]

    def silence_of(self, rule: str, nodes: Sequence[str], sampled_at: datetime) -> Silence | None:
        return silence_of(silences, rule, nodes) if (silences := self.silences(sampled_at)) else None


def why_closed(repair: Action) -> str:
    return f"{repair.author} repaired the node: {repair.reason}"
