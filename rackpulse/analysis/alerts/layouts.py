"""The tables and summary lines about alerts, for both the terminal and the pages."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import msgspec

from rackpulse.analysis.alerts.formatting import lasted, responses, short_id, state_text, with_responses
from rackpulse.analysis.alerts.search import AlertListing, jobs_of
from rackpulse.model import Alert
from rackpulse.model.rows import Row
from rackpulse.model.rules import SEVERITIES
from rackpulse.presentation.formatting import age, counted
from rackpulse.presentation.layouts import NO_SAMPLES, Heading
from rackpulse.presentation.periods import format_time, to_second

SIMULATED = "Alerts about simulated nodes: none of their figures was measured."
_NAMED_JOBS = 2
_OUT_OF_DATE_AFTER = timedelta(minutes=3)
ALERTS = [
    Heading("Id", "short_id"),
    Heading("Severity", "severity"),
    Heading("State", "standing"),
    Heading("Started", "started_at", to_second, drop_rank=3),
    Heading("For", "lasted", drop_rank=1),
    Heading("Node", "place"),
    Heading("Jobs", "named_jobs", drop_rank=4),
    Heading("Rule", "rule", drop_rank=2),
    Heading("Summary", "remarks"),
]
REVISIONS = [
    Heading("Revision", "revision", drop_rank=1),
    Heading("Made", "updated_at", to_second),
    Heading("Severity", "severity"),
    Heading("State", "standing"),
    Heading("Summary", "remarks"),
]


def alert_row(alert: Alert, now: datetime) -> Row:
    """Return the alert as a row, with the columns that `ALERTS` and `REVISIONS` show."""
    jobs = jobs_of(alert)
    return msgspec.structs.asdict(alert) | {
        "short_id": short_id(alert),
        "standing": state_text(alert),
        "lasted": lasted(alert, now),
        "place": place(alert),
        "named_jobs": counted(len(jobs), "job") if jobs[_NAMED_JOBS:] else ", ".join(jobs),
        "remarks": with_responses(alert.summary, alert),
    }


def place(alert: Alert) -> str:
    nodes = alert.nodes
    return counted(len(nodes), "node") if nodes[1:] else "".join(nodes)


def count_by_state(listing: AlertListing) -> str:
    """Return a line such as `3 firing (1 critical, 2 warning), 4 resolved`."""
    firing = [alert for alert in listing.alerts if alert.state == "firing"]
    counts = {
        f"firing ({count_by_severity(firing)})": len(firing),
        "resolved": len(listing.alerts) - len(firing),
    }
    return ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)


def count_by_severity(alerts: Sequence[Alert]) -> str:
    counts = Counter(alert.severity for alert in alerts)
    return ", ".join(f"{counts[name]:,} {name}" for name in reversed(SEVERITIES) if counts[name])


def why_out_of_date(newest_sample: datetime | None, now: datetime) -> str | None:
    """Return a warning if samples have stopped, because an empty list of alerts then proves nothing."""
    if newest_sample is None:
        return NO_SAMPLES
    if now - newest_sample < _OUT_OF_DATE_AFTER:
        return None
    return f"The newest sample is from {age(newest_sample, now)}, and nothing since has been judged."


def count_by_rule(alerts: Sequence[Alert]) -> str:
    return ", ".join(f"{rule} {count:,}" for rule, count in Counter(one.rule for one in alerts).most_common())


def facts(alert: Alert, now: datetime) -> Iterator[tuple[str, str]]:
    """Yield the alert's labelled details. Callers show its summary, action, evidence, node and jobs."""
    yield "Rule", alert.rule
    yield "State", f"{state_text(alert)}, {alert.severity}"
    ago = "" if alert.resolved_at else f", {lasted(alert, now)} ago"
    yield "Started", format_time(alert.started_at) + ago
    if alert.resolved_at:
        yield "Resolved", f"{format_time(alert.resolved_at)}, after {lasted(alert, now)}"
    if reason := alert.evidence.get("closed"):
        yield "Closed", f"without being seen to end: {reason}"
    yield from responses(alert).items()
    yield "Id", alert.id
    yield "Origin", alert.origin
