"""Says what an import did, and what it assumed."""

from collections.abc import Iterator
from datetime import UTC, datetime

from rackpulse.analysis.wording import counted
from rackpulse.importers.contents import Contents
from rackpulse.importers.storing import Outcome
from rackpulse.model.readings import MICRO


def summarise(file: Contents, outcome: Outcome, node: str) -> Iterator[str]:
    kind = "GPU reading" if file.gpu_logs else "Xid event"
    yield f"{file.path}: stored {counted(outcome.stored, kind)} for node {node}"
    if times_us := file.outer_times_us():
        cards = {card.uuid for log in file.gpu_logs for card in log.cards.values()}
        subject = f"It has {counted(len(cards), 'card')}" if cards else "Its Xids are"
        yield f"  {subject} from {_shown(min(times_us))} to {_shown(max(times_us))} UTC."
    if outcome.left_out:
        yield f"  Left out {counted(outcome.left_out, kind)} that the store already has."
    yield from (f"  {note}" for note in file.notes)


def _shown(ts_us: int) -> str:
    return f"{datetime.fromtimestamp(ts_us // MICRO, UTC):%Y-%m-%d %H:%M:%S}"
