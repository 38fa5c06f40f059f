"""Says what an import did, and what it assumed."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

from rackpulse.importers.contents import Contents
from rackpulse.importers.storing import Outcome
from rackpulse.model.readings import MICRO

_CLOCK_SKEW_S = 300


def summarise(file: Contents, outcome: Outcome, node: str) -> Iterator[str]:
    kind = "GPU reading" if file.gpu_logs else "Xid event"
    yield f"{file.path}: stored {_counted(outcome.stored, kind)} for node {node}"
    times_us = [event.ts_us for event in file.events]
    times_us += (log.times_us[log.sweeps[end][0]] for log in file.gpu_logs for end in (0, -1))
    if times_us:
        cards = {card.uuid for log in file.gpu_logs for card in log.cards.values()}
        subject = f"It has {_counted(len(cards), 'card')}" if cards else "Its Xids are"
        yield f"  {subject} from {_shown(min(times_us))} to {_shown(max(times_us))} UTC."
        if max(times_us) > (time.time() + _CLOCK_SKEW_S) * MICRO:
            yield "  That is in the future: the time zone or a clock may be wrong."
    if outcome.left_out:
        yield f"  Left out {_counted(outcome.left_out, kind)} that the store already has."
    yield from (f"  {note}" for note in file.notes)


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _shown(ts_us: int) -> str:
    return f"{datetime.fromtimestamp(ts_us // MICRO, UTC):%Y-%m-%d %H:%M:%S}"
