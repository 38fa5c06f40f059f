"""Adds the alerts that affected a run to its findings, ahead of the others."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta

from rackpulse.analysis.alerts.formatting import period_text, rule_title, sentence
from rackpulse.analysis.alerts.search import by_urgency, is_job_rule
from rackpulse.analysis.jobs.error_counts import counters_of
from rackpulse.analysis.jobs.findings import TITLES, JobFinding, Verdict
from rackpulse.model import Alert
from rackpulse.model.hostlists import holds
from rackpulse.model.jobs.records import is_of_kubernetes
from rackpulse.model.rows import Row
from rackpulse.model.rules import RULES, USERS_MISTAKES

_SAME_AS = {"job_idle_gpus": "idle_gpus", "oom_kill": "out_of_memory"}
"""The rules that report the same as a kind of finding."""
KINDS = {name: rule_title(name) for name in RULES if is_job_rule(name) and name not in _SAME_AS} | TITLES
"""The kinds of finding that jobs can be searched by, with their titles."""
_TELEMETRY_RULES = ("pipeline_outage", "clock_skew")
_CLOCK_TOLERANCE = timedelta(seconds=30)
_MAX_PER_RULE = 3
_IMBALANCE_KINDS = ("node_imbalance", "gpu_imbalance")
_USAGE_KINDS = ("idle_gpus", "low_gpu_use", "unused_node", "serial_code", "low_cpu_use", *_IMBALANCE_KINDS)
_STATES_NOT_FROM_OOM = ("COMPLETED", "CANCELLED", "TIMEOUT")
_DISTORTING_SHARE = 0.1
"""A hang that takes this share of a run distorts the run's means."""
ErrorCounter = Callable[[Row, Alert], Mapping[str, int] | None]
_PLAIN_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CHANGES = {
    "job_idle_gpus": "Start one process for each GPU, or ask for fewer.",
    "xid_application": "That is mostly a bug in the program, such as a bad access to memory. "
    "Run it under compute-sanitizer, or AMD's rocgdb, to find the place.",
    "oom_kill": "If that was one of this job's processes, ask for more memory or use less.",
    "disk_full": "Delete what you have there, or write elsewhere. If it stays full, tell the administrators.",
}


def with_alerts(
    verdict: Verdict, job: Row, alerts: Iterable[Alert], count: ErrorCounter | None = None
) -> Verdict:
    """Add findings for the alerts that affected this run. `alerts` name the job, in any of its runs."""
    by_rule = defaultdict(list)
    for alert in by_urgency(alert for alert in alerts if _affects(job, alert)):
        by_rule[alert.rule].append(alert)
    verdict = _without_symptoms(verdict, job, by_rule)
    judged, first = {finding.kind: finding for finding in verdict.findings}, []
    if job["suspended_s"] and "idle_gpus" not in judged:
        by_rule.pop("job_idle_gpus", None)  # Without the poller, the rule misses suspensions.
    for rule in sorted(by_rule, key=lambda rule: not is_job_rule(rule)):
        alert = by_rule[rule][0]
        if same := judged.pop(_SAME_AS.get(rule, ""), None):  # Its advice is fitted to the job's request.
            first.append(same._replace(evidence=f"{same.evidence} {period_text(alert)}.", alert=alert))
        else:
            first += _findings(job, by_rule[rule], count)
    return verdict._replace(findings=[*first, *judged.values()])


def _without_symptoms(verdict: Verdict, job: Row, by_rule: Mapping[str, Sequence[Alert]]) -> Verdict:
    """Drop the findings that a hang, a straggler or an OOM kill explains: their advice would be wrong."""
    explained = set(_IMBALANCE_KINDS if "job_straggler" in by_rule else ())
    if "oom_kill" in by_rule:
        explained.add("memory_over_requested")
    if not job["hung_s"] or job["hung_s"] < _DISTORTING_SHARE * job["elapsed_s"]:
        return verdict._replace(findings=[one for one in verdict.findings if one.kind not in explained])
    change = "It hung, so look into that before you ask for more time."
    findings = [
        one._replace(change=change, options=()) if one.kind == "out_of_time" else one
        for one in verdict.findings
        if one.kind not in _USAGE_KINDS
    ]
    unchecked = () if verdict.not_judged else ("its use of cores and GPUs: the hang distorts it",)
    return verdict._replace(findings=findings, unchecked=(*unchecked, *verdict.unchecked))


def _affects(job: Row, alert: Alert) -> bool:
    if job["ended_at"] and alert.started_at > job["ended_at"] + _CLOCK_TOLERANCE:
        return False
    if is_job_rule(alert.rule):  # An earlier run's alert may still be firing during this one.
        return bool(
            alert.job_id == job["job_id"] and alert.started_at >= job["started_at"] - _CLOCK_TOLERANCE
        )
    if job["job_id"] in alert.evidence.get("ended_jobs", ()) and job["state"] in _STATES_NOT_FROM_OOM:
        return False  # It only happened to end when another process was killed.
    matters = alert.severity != "info" or alert.rule in USERS_MISTAKES
    overlaps = alert.resolved_at is None or alert.resolved_at > job["started_at"]
    return matters and overlaps and alert.rule not in _TELEMETRY_RULES


def _findings(job: Row, alerts: list[Alert], count: ErrorCounter | None) -> Iterator[JobFinding]:
    """Yield findings for the first few alerts of one rule. A large job may have hundreds of them."""
    shown, omitted = alerts[:_MAX_PER_RULE], len(alerts) - _MAX_PER_RULE
    for alert in shown:
        change, options = _change_for_owner(job, alert)
        parts = [
            _errors(job, alert, count) if counters_of(alert) else alert.summary,
            *_cause_and_cost(alert),
            period_text(alert),
            f"It had {omitted:,} more of this kind" if omitted > 0 and alert is shown[-1] else "",
        ]
        evidence = " ".join(map(sentence, filter(None, parts)))
        kind = "idle_gpus" if alert.rule == "job_idle_gpus" else alert.rule
        yield JobFinding(kind, KINDS.get(kind, rule_title(alert.rule)), evidence, change, alert, options)


def _errors(job: Row, alert: Alert, count: ErrorCounter | None) -> str:
    if counts := count and count(job, alert):
        bound = "at least " if "at least" in alert.summary else ""  # A counter is saturated.
        growth = ", ".join(f"{name} grew by {bound}{amount:,}" for name, amount in counts.items())
        device = alert.summary.partition(f"{counters_of(alert)[0]} grew")[0]
        return f"{device}{growth} during this run"
    return f"{alert.summary} over the whole alert, which may reach beyond this run"


def _cause_and_cost(alert: Alert) -> Iterator[str]:
    """Yield a straggler's likely cause and its cost, unless the alert's summary already gives them."""
    if alert.rule != "job_straggler":
        return
    if (cause := alert.evidence.get("cause")) and cause not in alert.summary:
        yield f"Likely cause: {cause}"
    if (slowed_pct := alert.evidence.get("job_slowed_pct")) and f"{slowed_pct:.0f}%" not in alert.summary:
        yield f"It slowed the job by {slowed_pct:.0f}%"


def _change_for_owner(job: Row, alert: Alert) -> tuple[str, tuple[str, ...]]:
    """Return what the job's owner should do, and its sbatch options. `alert.action` is for administrators."""
    if alert.rule not in RULES:  # A custom rule says what the site wants done.
        return alert.action, ()
    if alert.rule == "xid_application" and alert.job_id != job["job_id"]:
        return f"It may have been another job's process. {_CHANGES[alert.rule]}", ()
    if alert.rule in _CHANGES:
        return _CHANGES[alert.rule], ()
    if alert.rule == "job_hang":
        return _hang_advice(job, alert), ()
    if alert.rule == "job_straggler":  # It is resolved when the job ends, though its cause stays.
        change = "Tell the administrators, unless the same rank is slow on other nodes too."
    elif alert.state == "firing":
        change = "This is no fault of the job. Tell the administrators."
    else:
        return "This was no fault of the job, and is over. If it failed, run it again.", ()
    # Exclude only a name from the job's own node list: Slurm refuses others, and an agent's name may differ.
    node = alert.node or ""
    if not _PLAIN_NAME.fullmatch(node) or not holds(job["node_list"] or "", node):
        return change, ()
    if is_of_kubernetes(job["job_id"]):
        return f"{change} Meanwhile a nodeAffinity can keep its pods off {node}.", ()
    option = f"--exclude={node}"
    avoid = f"Meanwhile {option} keeps jobs off the node, if the partition has enough others."
    return f"{change} {avoid}", (option,)


def _hang_advice(job: Row, alert: Alert) -> str:
    is_ongoing = alert.state == "firing" and not job["ended_at"]
    if alert.severity != "critical":  # A warning says only that the job may hang: no reason to end it.
        if is_ongoing:
            return "Check whether its output still grows. This may only be a pause, so do not end it yet."
        return "This may only have been a pause. If you expected none, read its output from that time."
    again = f" If it hangs on {alert.node} again, tell the administrators." if alert.node else ""
    if not is_ongoing:
        return f"Read its output from that time, and set NCCL_DEBUG=INFO for the next run.{again}"
    job_id, workload = job["job_id"], job.get("workload") or "job"
    end = f"delete the {workload}" if is_of_kubernetes(job_id) else f"end it with `scancel {job_id}`"
    restart = f"{end} and start again from its last checkpoint"
    return f"Save the ranks' stacks with py-spy or gdb, {restart}.{again}"
