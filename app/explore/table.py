"""The series in figures, each with the way on to its node or job."""

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.wording import series_name
from rackpulse.analysis.periods import shown
from rackpulse.analysis.queries import Row
from rackpulse.app.explore.figures import figure
from rackpulse.app.links import job_link, link, node_link
from rackpulse.app.tables import Cell, Span, measured, show_table

MOST_ROWS = 24


def show_series(answer: Answer) -> None:
    question, plan = answer.question, answer.plan
    main = "sum" if question.is_count else "mean"
    is_of_steps = question.stat == "total" or question.metric.kind == "increase"
    mean = "Mean" if question.stat in ("mean", "total") and question.metric.kind != "increase" else ""
    headings = [
        "Series",
        "Sum" if question.is_count else mean or "Mean of the steps",
        *(["Before", "Change"] if plan.shift else []),
        "Highest step" if is_of_steps else "Peak",
        "Last step",
    ]
    newest = max(summary["last_ts"] for summary in answer.series.summaries)

    def cell(value: float | None) -> str | Span:
        return measured(value, lambda known: figure(known, question.metric.unit))

    def row(summary: Row) -> list[Cell]:
        before = summary.get(f"{main}_before")
        change = 100 * (summary[main] - before) / abs(before) if before else None
        since = [Span(f"at {shown(summary['last_ts'])}", "faint")] if summary["last_ts"] < newest else []
        return [
            Span(series_name(question, summary), link=_link(question.by, summary)),
            cell(summary[main]),
            *([cell(before), measured(change, "{:+,.0f}%")] if plan.shift else []),
            cell(summary["peak"]),
            [cell(summary["last"]), *since],
        ]

    listed = sorted(answer.series.summaries[:MOST_ROWS], key=lambda summary: -summary[main])
    show_table(headings, map(row, listed))


def _link(by: str, summary: Row) -> str:
    match by:
        case "node" | "device":
            return node_link(summary["node"], "history")
        case "job":
            return job_link(summary["job_id"], summary["run"])
        case "user" if summary["user"]:
            return link("jobs", user=summary["user"])
    return ""
