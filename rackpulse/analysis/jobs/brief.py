"""The short form of a job's report: what it used, and the one or two things to change."""

from collections.abc import Iterable
from typing import NamedTuple

from rackpulse.analysis.alerts.search import is_job_rule
from rackpulse.analysis.jobs import layouts
from rackpulse.analysis.jobs.arrays import Array
from rackpulse.analysis.jobs.findings import FATAL_KINDS, TITLES, JobFinding, Verdict
from rackpulse.analysis.jobs.search import Job
from rackpulse.model.rows import Row

_MAX_FINDINGS = 2
_SHOWN_FACTS = (
    *("State", "Tasks", "Elapsed", "Hung", "Cores", "Cores a task"),
    *("GPUs", "GPUs a task", "Peak memory", "Unused"),
)


class Brief(NamedTuple):
    row: Row
    """The summary of the run or array."""
    title: str
    facts: list[tuple[str, str]]
    findings: list[JobFinding]
    others: list[JobFinding]
    """The findings that are left out."""
    note: str
    """Why there is no finding, or what else the reader must know. It may be empty."""

    @property
    def sections(self) -> list[tuple[str, list[JobFinding]]]:
        shown = Verdict(self.findings)
        sections = [(layouts.WHY_SLOW, shown.alerted), ("Findings", shown.from_summary)]
        return [(title, findings) for title, findings in sections if findings]

    def without_other_jobs(self) -> "Brief":
        """Leave out the summaries of node alerts, which may name another job or its processes."""
        return self._replace(findings=list(map(_without_other_jobs, self.findings)))


def job_brief(job: Job) -> Brief:
    return _brief(f"Job {layouts.job_label(job.row)}", job.row, layouts.job_facts(job.row), job.verdict)


def array_brief(array: Array) -> Brief:
    return _brief(layouts.array_title(array), array.row, layouts.array_facts(array), array.verdict)


def _brief(title: str, row: Row, facts: Iterable[tuple[str, str]], verdict: Verdict) -> Brief:
    first_of_kind: dict[str, JobFinding] = {}
    for finding in sorted(verdict.findings, key=_rank):
        first_of_kind.setdefault(finding.kind, finding)
    chosen = list(first_of_kind.values())[:_MAX_FINDINGS]
    return Brief(
        row,
        title + (f": {row['name']}" if row["name"] else "") + " (simulated)" * (row["origin"] == "simulated"),
        [fact for fact in facts if fact[0] in _SHOWN_FACTS],
        chosen,
        [finding for finding in verdict.findings if finding not in chosen],
        _note(verdict),
    )


def _rank(finding: JobFinding) -> int:
    """First what stopped or slowed the job, then what it wasted, and last its nodes' lesser faults."""
    alert = finding.alert
    if finding.kind in FATAL_KINDS or (alert and (is_job_rule(alert.rule) or alert.severity == "critical")):
        return 0
    return 2 if alert else 1


def _note(verdict: Verdict) -> str:
    if verdict.not_judged:
        return next(layouts.verdict_lines(verdict))
    if verdict.findings:
        return ""
    unchecked = f" Not checked for {verdict.unchecked[0]}." if verdict.is_partial else ""
    return f"No findings: nothing that was checked is past its threshold.{unchecked}"


def _without_other_jobs(finding: JobFinding) -> JobFinding:
    alert = finding.alert
    if not alert or is_job_rule(alert.rule) or finding.kind in TITLES:
        return finding
    return finding._replace(evidence=f"It happened on {alert.node or 'one of its nodes'} during the run.")
