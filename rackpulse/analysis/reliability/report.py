"""Reads the incidents, and makes the report that `rackpulse reliability` and its page show."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple, get_args

from duckdb import DuckDBPyConnection

from rackpulse.analysis.intervals import Interval
from rackpulse.analysis.queries import select
from rackpulse.analysis.reliability.figures import (
    Figures,
    causes_in_words,
    downtime,
    measure,
    ranked,
    started_in,
    touches,
)
from rackpulse.model.rows import Row
from rackpulse.model.units import DAY
from rackpulse.presentation.periods import reader_zone

VIEWS = ("incidents", "nodes", "gpu_inventory")
Step = Literal["day", "week", "month"]
STEPS: tuple[Step, ...] = get_args(Step)
DEFAULT_SPAN = "30d"
_MAX_PERIODS = 400


class Reliability(NamedTuple):
    total: Figures
    before: Figures
    """The figures of the equally long period just before."""
    step: Step
    periods: list[Figures]
    causes: list[Row]
    nodes: list[Row]
    gpus: list[Row]
    incidents: list[Row]
    """Those that started or lasted in the period, the newest first."""
    is_simulated: bool


def report(
    connection: DuckDBPyConnection, since: datetime, until: datetime, now: datetime, step: Step | None = None
) -> Reliability:
    incidents = select(connection, "FROM incidents ORDER BY started_at DESC, node")
    nodes = select(connection, "FROM nodes WHERE origin != 'imported'")
    until = min(until, now)
    in_service = _in_service(nodes, incidents, Interval(since, now))
    before = measure(incidents, Interval(since - (until - since), since), in_service)
    # Time before the first sample would make failures seem rarer.
    first = min((span.since for span in in_service), default=since)
    period = Interval(first if since < first < until else since, until)
    step = step_for(period, step)
    new = started_in(incidents, period)
    places = select(connection, "SELECT uuid, arg_max(node, since) AS node FROM gpu_inventory GROUP BY uuid")
    now_in = {row["uuid"]: row["node"] for row in places}
    of_gpus = [
        {**one, "uuid": uuid, "cause": cause} for one in new for uuid, cause in one["failed_gpus"].items()
    ]

    def summed(key: str, rows: Sequence[Row] = new) -> list[Row]:
        return [{key: name, **_summary(its, period)} for name, its in ranked(rows, key)]

    return Reliability(
        total=measure(incidents, period, in_service),
        before=before,
        step=step,
        periods=[measure(incidents, part, in_service) for part in parts_of(period, step)],
        causes=[{**row, "share_pct": 100 * row["failures"] / len(new)} for row in summed("cause")],
        nodes=summed("node"),
        gpus=[{**row, "node": now_in.get(row["uuid"])} for row in summed("uuid", of_gpus)],
        incidents=[one for one in incidents if touches(downtime(one, period), period)],
        is_simulated=any(node["origin"] == "simulated" for node in nodes),
    )


def _in_service(nodes: Sequence[Row], incidents: Sequence[Row], up_to_now: Interval) -> list[Interval]:
    """A node counts from its first sample to its last, and for as long as it is down."""
    spans = {node["node"]: Interval(node["first_seen"], node["last_seen"]) for node in nodes}
    for incident in incidents:
        down = downtime(incident, up_to_now)
        seen = spans.get(incident["node"], down)
        spans[incident["node"]] = Interval(min(seen.since, down.since), max(seen.until, down.until))
    return list(spans.values())


def _summary(incidents: Sequence[Row], period: Interval) -> Row:
    figures = measure(incidents, period, ())
    return {
        "failures": figures.failures,
        "mean_repair_hours": figures.mean_repair_hours,
        "down_gpu_hours": figures.down_gpu_hours,
        "stopped_jobs": figures.stopped_jobs,
        "last_at": incidents[-1]["started_at"],
        "causes": causes_in_words(incidents),
        "failed_in": list(dict.fromkeys(one["node"] for one in incidents)),
    }


def step_for(period: Interval, asked: Step | None) -> Step:
    days = period.length / DAY
    step = asked or ("day" if days <= 14 else "week" if days <= 183 else "month")
    return "month" if days / {"day": 1, "week": 7, "month": 30}[step] > _MAX_PERIODS else step


def parts_of(period: Interval, step: Step) -> Iterator[Interval]:
    """Cut the period at the starts of the reader's days, weeks or months."""
    since = period.since
    while since < period.until:
        day = since.astimezone(reader_zone()).replace(hour=0, minute=0, second=0, microsecond=0)
        following = {
            "day": day + DAY,
            "week": day + timedelta(days=7 - day.weekday()),
            "month": (day.replace(day=1) + timedelta(days=32)).replace(day=1),
        }[step].astimezone(UTC)
        yield Interval(since, min(following, period.until))
        since = following
