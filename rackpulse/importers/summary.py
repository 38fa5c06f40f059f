"""Says what an import did, and what it assumed."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from natsort import natsorted

from rackpulse.importers.contents import Contents
from rackpulse.importers.storing import Outcome
from rackpulse.importers.tacc.readings import gpus
from rackpulse.model.checks import Check
from rackpulse.model.readings import MICRO
from rackpulse.presentation.formatting import counted, listed

_MOST_REPORTS = 5


def summarise(file: Contents, outcome: Outcome, node: str) -> Iterator[str]:
    whose, subject = _described(file, node)
    yield f"{file.path}: stored {counted(outcome.stored, file.noun)}{whose}"
    if file.checks:
        yield f"  {_checks_sentence(file.checks)}"
    elif times_us := file.outer_times_us():
        yield f"  {subject} from {_shown(min(times_us))} to {_shown(max(times_us))} UTC."
    if outcome.left_out:
        yield f"  Left out {counted(outcome.left_out, file.noun)} that the store already has."
    yield from (f"  {note}" for note in file.notes)


def reported(files: Sequence[Contents], outcomes: Sequence[Outcome]) -> list[Check]:
    """The new checks. Of many, only the first with findings, which would be lost among the rest."""
    with_news = (file for file, outcome in zip(files, outcomes, strict=True) if outcome.stored)
    checks = list({check.id: check for file in with_news for check in file.checks}.values())
    return checks if len(checks) <= _MOST_REPORTS else [one for one in checks if one.findings][:_MOST_REPORTS]


def next_steps(files: Sequence[Contents], outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Imported rows raise no alerts by themselves, so a fault in them could go unseen."""
    if any(outcome.stored and _tells_of_gpus(file) for file, outcome in zip(files, outcomes, strict=True)):
        yield "`rackpulse alerts --backtest` tries the alert rules on what was stored."
    if len({check.id for file in files for check in file.checks}) > len(reported(files, outcomes)):
        yield "`rackpulse check --show ID` prints the report of a stored check."


def _tells_of_gpus(file: Contents) -> bool:
    snapshots = (snapshot for log in file.node_logs for snapshot in log.snapshots)
    return bool(file.gpu_logs or file.events) or any(any(gpus(snapshot, set())) for snapshot in snapshots)


def _checks_sentence(checks: Sequence[Check]) -> str:
    ids = listed([check.id for check in checks])
    findings = sum(len(check.findings) for check in checks)
    verdict = counted(findings, "finding") if findings else "no finding"
    return f"It has {'checks' if checks[1:] else 'check'} {ids}, with {verdict}."


def _described(file: Contents, node: str) -> tuple[str, str]:
    """Whose the contents are, and how the sentence on their period starts."""
    if nodes := sorted({log.node for log in file.node_logs}):
        jobs = {job_id for log in file.node_logs for snapshot in log.snapshots for job_id in snapshot.jobs}
        return _for_nodes(nodes), f"It has {counted(len(jobs), 'job')}"
    if cards := {card.uuid for log in file.gpu_logs for card in log.cards.values()}:
        return f" for node {node}", f"It has {counted(len(cards), 'card')}"
    if file.noun != "Xid event":
        return "", "They ran"
    nodes = natsorted({log.node or node for log in file.event_logs}) or [node]
    return _for_nodes(nodes), f"Its Xids are on {listed(nodes)}," if nodes[1:] else "Its Xids are"


def _for_nodes(nodes: Sequence[str]) -> str:
    return f" for {counted(len(nodes), 'node')}" if nodes[1:] else f" for node {nodes[0]}"


def _shown(ts_us: int) -> str:
    return f"{datetime.fromtimestamp(ts_us // MICRO, UTC):%Y-%m-%d %H:%M:%S}"
