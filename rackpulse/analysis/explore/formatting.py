"""The captions that explain an answer's figures."""

from rackpulse.analysis.explore.metrics import PERCENTILES
from rackpulse.analysis.explore.plan import QueryPlan, overlaps
from rackpulse.analysis.explore.question import Question
from rackpulse.analysis.explore.sql import counts_shares, keeps_partial_windows
from rackpulse.analysis.history import HOURS, MINUTES, RAW
from rackpulse.model.catalogue import NIC
from rackpulse.model.rows import Row
from rackpulse.presentation.periods import format_period

_TIERS = {RAW: "raw samples", MINUTES: "1-minute windows", HOURS: "1-hour windows"}
_FALLBACKS = {
    "not kept": "Finer data does not reach back to the start of this period.",
    "too many": "Finer data would be slow to read: choose fewer nodes or a shorter period to get it.",
}
_RANKINGS = {
    "extremes": "the highest, the lowest and those with the highest peaks",
    "highest": "the highest",
    "lowest": "the lowest",
}


def exact_duration(span_s: float) -> str:
    """Format a length of time exactly, in the largest unit that divides it."""
    units = [("d", 86_400), ("h", 3600), ("min", 60)]
    unit, unit_s = next((one for one in units if span_s % one[1] == 0), ("s", 1))
    return f"{span_s / unit_s:.0f} {unit}"


def series_name(question: Question, summary: Row) -> str:
    match question.by:
        case "all":
            return "all"
        case "device":
            return f"{summary['node']} {summary['device']}"
        case "job":
            return f"job {summary['job_id']}" + (f" run {summary['run']}" if summary["run"] else "")
    return str(summary[question.by] or "unknown")


def source_caption(plan: QueryPlan) -> str:
    """Say which rows were read, and why."""
    slowed = (
        ", so that each holds a sample of the node that is sampled least often"
        if plan.is_step_lengthened
        else ""
    )
    text = f"From {_TIERS[plan.resolution]}, in steps of {exact_duration(plan.step_s)}{slowed}."
    return f"{text} {_FALLBACKS[plan.fallback]}" if plan.fallback else text


def statistic_caption(question: Question, plan: QueryPlan) -> str:
    """Say how each point was computed."""
    member, stat = question.metric.member, question.stat
    rank = f"{stat.removeprefix('p')}th percentile"
    if question.metric.kind == "increase":
        if stat == "total":
            return "Each point is the counters' increase within its step."
        word = rank if stat in PERCENTILES else {"mean": "mean", "max": "greatest"}[stat]
        return f"Each point is the {word} of the increases within its step, one for each {member}."
    if stat == "total":
        share = ", for the share of the step that it was there" if counts_shares(question, plan) else ""
        return f"Each point adds up the mean of each {member}{share}. What was not measured adds nothing."
    if stat == "max":
        return "Each point is the highest single reading in its step."
    if stat == "mean":
        what = "readings" if plan.resolution == RAW else plan.resolution.label
        return f"Each point is the mean of the {what} in its step, weighted by the time that was sampled."
    if plan.resolution == RAW:
        return f"Each point is the {rank} of the readings in its step, each counting once."
    return f"Each point is the {rank} of the {plan.resolution.label} in its step, not of single readings."


def peak_name(question: Question) -> str | None:
    """Say what a series' peak is. Return None if the peaks equal the values."""
    if question.stat == "max" or question.is_count:
        return None
    if question.stat == "total":
        return "sum of the peaks, which need not have coincided"
    return "greatest increase" if question.metric.kind == "increase" else "highest single reading"


def caveats(question: Question, plan: QueryPlan) -> list[str]:
    notes = []
    if question.is_node_wide:
        edges = "count whole" if keeps_partial_windows(question, plan) else "are left out"
        whole = "" if plan.resolution == RAW else f" Windows that a job had only in part {edges}."
        notes.append(
            f"These are the whole nodes' figures while the job had them, other jobs' use included.{whole}"
        )
    elif question.by in ("job", "user") and "job_id" in question.metric.family.fields:
        is_keyed = "job_id" in question.metric.family.device_keys
        notes += [] if is_keyed else [f"Each {question.metric.member} counts while one job had it to itself."]
    runs = [run for run in plan.filters.runs if overlaps(run, plan.read_since, plan.until)]
    if runs[1:] and question.by != "job":
        notes.append(f"This id has {len(runs)} runs here, which count together. Group by job to split them.")
    is_mixed = not (question.kind or question.device or question.by in ("kind", "device"))
    if question.metric.family == NIC and is_mixed and question.metric.unit:
        notes.append(
            "RDMA ports and interfaces count together, loopback and bonds too. Choose a kind or a device."
        )
    return notes


def period_caption(plan: QueryPlan) -> str:
    """Say which period the figures of whole series cover."""
    text = f"Figures are of whole steps: {format_period(plan.since, plan.read_until)}."
    if plan.shift and plan.compared_until > plan.since:
        compared, earlier = (
            format_period(plan.since, plan.compared_until),
            exact_duration(plan.shift.total_seconds()),
        )
        text += f" The comparison is of {compared} with {earlier} earlier."
    return text


def ranking_caption(question: Question, shown: int, count: int) -> str:
    return f"Showing {shown:,} of {count:,} series: {_RANKINGS[question.rank]}."
