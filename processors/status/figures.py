"""A status report, and the figures that it is made of."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, get_args

from rackpulse.processors.status.measures import PARTS, Measure, Part
from rackpulse.system.errors import RackpulseError, describe

State = Literal["ok", "note", "unknown", "bad"]
"""From best to worst. A note is about trouble that is past or harmless."""
STATES: tuple[State, ...] = get_args(State)
RECENT = timedelta(hours=1)
"""Trouble that is over still counts as bad for this long."""
OVERDUE_AFTER_S = 60
"""This allows for the 10 s between flushes, and the 10 s in which a dead processor's partitions move."""
MAX_LISTED = 100


class StatusFigure(NamedTuple):
    measure: Measure
    value: float | None
    state: State = "ok"
    detail: str = ""
    """The figure in words. It is empty if another figure's detail covers it."""
    action: str = ""
    subject: str | None = None


def unknown(measure: Measure, reason: str, action: str = "") -> StatusFigure:
    return StatusFigure(measure, None, "unknown", reason, action)


def or_unknown(measure: Measure, figures: Iterator[StatusFigure]) -> list[StatusFigure]:
    """Collect the figures. If reading them fails, return one that says why `measure` is unknown."""
    try:
        return list(figures)
    except (RackpulseError, OSError) as error:
        return [unknown(measure, explain(error))]


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"cannot read {error.filename}: {describe(error)}"
    return describe(error)


def gravest(states: Iterable[State]) -> State:
    return max(states, key=STATES.index, default="ok")


def is_recent(when: datetime, now: datetime) -> bool:
    """A time far in the future is not recent, or a clock a day ahead would keep trouble bad for a day."""
    return abs(now - when) <= RECENT


class StatusReport(NamedTuple):
    at: datetime
    figures: list[StatusFigure]
    elsewhere: frozenset[Part] = frozenset()
    """The parts that are not expected on this machine, such as the store on a compute node."""

    def state_of(self, part: Part) -> State:
        return gravest(figure.state for figure in self.figures if figure.measure.part == part)

    @property
    def verdict(self) -> State:
        """The state of the whole pipeline: `ok`, `unknown` or `bad`."""
        states = {part: self.state_of(part) for part in PARTS}
        if "bad" in states.values():
            return "bad"
        return "unknown" if any(states[one] == "unknown" for one in states.keys() - self.elsewhere) else "ok"
