"""The lines that tell the user what an import stored and assumed."""

from collections.abc import Iterator, Sequence

from natsort import natsorted

from rackpulse.importers.contents import Contents
from rackpulse.importers.nvidia import kernel_log
from rackpulse.importers.storing import Outcome
from rackpulse.model.checks import Check
from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import counted, listed

_MAX_REPORTS = 5


def summarise(file: Contents, outcome: Outcome, node: str) -> Iterator[str]:
    for_nodes, subject = _described(file, node)
    yield f"{file.path}: stored {counted(outcome.stored, file.noun)}{for_nodes}"
    if file.checks:
        yield f"  {_checks_sentence(file.checks)}"
    elif times_us := file.outer_times_us():
        yield f"  {subject} from {_utc_text(min(times_us))} to {_utc_text(max(times_us))} UTC."
    if outcome.left_out:
        yield f"  Left out {counted(outcome.left_out, file.noun)} that the store already has."
    yield from (f"  {note}" for note in file.notes)


def reported(files: Sequence[Contents], outcomes: Sequence[Outcome]) -> list[Check]:
    """The new checks whose reports are printed. If there are many, only the first few with findings."""
    stored = (file for file, outcome in zip(files, outcomes, strict=True) if outcome.stored)
    checks = list({check.id: check for file in stored for check in file.checks}.values())
    return checks if len(checks) <= _MAX_REPORTS else [one for one in checks if one.findings][:_MAX_REPORTS]


def next_steps(files: Sequence[Contents], outcomes: Sequence[Outcome]) -> Iterator[str]:
    """Commands to run next. Imported rows raise no alerts, so a fault in them could go unnoticed."""
    if any(outcome.stored and _has_gpu_data(file) for file, outcome in zip(files, outcomes, strict=True)):
        yield "`rackpulse alerts --backtest` tries the alert rules on what was stored."
    if len({check.id for file in files for check in file.checks}) > len(reported(files, outcomes)):
        yield "`rackpulse check --show ID` prints the report of a stored check."


def _has_gpu_data(file: Contents) -> bool:
    snapshots = (snapshot for log in file.node_logs for snapshot in log.snapshots)
    return bool(file.gpu_logs or file.events) or any("nvidia_gpu" in snapshot.rows for snapshot in snapshots)


def _checks_sentence(checks: Sequence[Check]) -> str:
    ids = listed([check.id for check in checks])
    findings = sum(len(check.findings) for check in checks)
    verdict = counted(findings, "finding") if findings else "no finding"
    return f"It has {'checks' if checks[1:] else 'check'} {ids}, with {verdict}."


def _described(file: Contents, node: str) -> tuple[str, str]:
    """A phrase that names the file's nodes, and the start of the sentence that gives its period."""
    if nodes := sorted({log.node for log in file.node_logs}):
        jobs = {job_id for log in file.node_logs for snapshot in log.snapshots for job_id in snapshot.jobs}
        return _for_nodes(nodes), f"It has {counted(len(jobs), 'job')}"
    if gpu_ids := {gpu.uuid for log in file.gpu_logs for gpu in log.gpu_ids.values()}:
        return f" for node {node}", f"It has {counted(len(gpu_ids), 'GPU')}"
    if file.noun != kernel_log.NOUN:
        return "", "It has job runs"
    nodes = natsorted({log.node or node for log in file.event_logs}) or [node]
    return _for_nodes(nodes), f"Its faults are on {listed(nodes)}," if nodes[1:] else "Its faults are"


def _for_nodes(nodes: Sequence[str]) -> str:
    return f" for {counted(len(nodes), 'node')}" if nodes[1:] else f" for node {nodes[0]}"


def _utc_text(ts_us: int) -> str:
    return f"{to_datetime(ts_us):%Y-%m-%d %H:%M:%S}"
