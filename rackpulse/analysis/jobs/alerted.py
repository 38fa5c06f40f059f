"""The alerts that a run had, as its first findings."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import timedelta

from rackpulse.analysis.alerts.search import USERS_MISTAKES, by_urgency
from rackpulse.analysis.alerts.wording import rule_title, sentence, when
from rackpulse.analysis.jobs.findings import TITLES, Finding, Verdict
from rackpulse.analysis.queries import Row
from rackpulse.model import Alert
from rackpulse.model.rules import RULES

_JOB_RULES = [name for name, rule in RULES.items() if rule.scope == "job"]
_SAME_AS = {"job_idle_gpus": "idle_gpus", "oom_kill": "out_of_memory"}
KINDS = {name: rule_title(name) for name in _JOB_RULES if name not in _SAME_AS} | TITLES
"""Those that jobs can be searched by, with their titles."""
_OF_TELEMETRY = ("pipeline_outage", "clock_skew")
_CLOCKS_APART = timedelta(seconds=30)
_MOST_OF_A_RULE = 3


def with_alerts(verdict: Verdict, job: Row, alerts: Iterable[Alert]) -> Verdict:
    """`alerts` are those that name the job, in any of its runs."""
    by_rule = defaultdict(list)
    for alert in by_urgency(alert for alert in alerts if _bears_on(job, alert)):
        by_rule[alert.rule].append(alert)
    judged, first = {finding.kind: finding for finding in verdict.findings}, []
    for rule in sorted(by_rule, key=lambda rule: rule not in _JOB_RULES):
        alert = by_rule[rule][0]
        if same := judged.pop(_SAME_AS.get(rule, ""), None):  # Its advice is fitted to the job's request.
            first.append(same._replace(evidence=f"{same.evidence} {when(alert)}.", alert=alert))
        else:
            first += _findings(by_rule[rule])
    return verdict._replace(findings=[*first, *judged.values()])


def _bears_on(job: Row, alert: Alert) -> bool:
    if job["ended_at"] and alert.started_at > job["ended_at"] + _CLOCKS_APART:
        return False
    if alert.rule in _JOB_RULES:  # That of an earlier run may be resolved only during this one.
        return bool(alert.job_id == job["job_id"] and alert.started_at >= job["started_at"] - _CLOCKS_APART)
    matters = alert.severity != "info" or alert.rule in USERS_MISTAKES
    overlaps = alert.resolved_at is None or alert.resolved_at > job["started_at"]
    return matters and overlaps and alert.rule not in _OF_TELEMETRY


def _findings(alerts: list[Alert]) -> Iterator[Finding]:
    """Of one rule. A job on hundreds of nodes may have met it hundreds of times."""
    told, untold = alerts[:_MOST_OF_A_RULE], len(alerts) - _MOST_OF_A_RULE
    for alert in told:
        parts = [
            alert.summary,
            *_cause_and_cost(alert),
            when(alert),
            f"It had {untold:,} more of this kind" if untold > 0 and alert is told[-1] else "",
        ]
        evidence = " ".join(map(sentence, filter(None, parts)))
        kind = "idle_gpus" if alert.rule == "job_idle_gpus" else alert.rule
        yield Finding(kind, KINDS.get(kind, rule_title(alert.rule)), evidence, alert.action, alert)


def _cause_and_cost(alert: Alert) -> Iterator[str]:
    """Of a straggler, as far as its summary leaves them out."""
    if alert.rule != "job_straggler":
        return
    if (cause := alert.evidence.get("cause")) and cause not in alert.summary:
        yield f"Likely cause: {cause}"
    if (slowed_pct := alert.evidence.get("job_slowed_pct")) and f"{slowed_pct:.0f}%" not in alert.summary:
        yield f"It slowed the job by {slowed_pct:.0f}%"
