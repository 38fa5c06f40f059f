"""Tables of the job and efficiency reports, with links to nodes and jobs."""

from collections.abc import Iterable, Sequence

from rackpulse.app.components.links import job_link, link, node_link
from rackpulse.app.components.tables import Cell, Span, show_rows
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import Heading


def show_linked_rows(headings: Sequence[Heading], rows: Iterable[Row], **link_parameters: object) -> None:
    """Show a report's table. `link_parameters` are added to the links to the list of jobs."""

    def cell(heading: Heading, row: Row) -> Cell:
        text, value = heading.text(row), row[heading.column]
        if text is None or value is None:
            return text and Span(text, "faint")
        match heading.column:
            case "node":
                return Span(text, link=node_link(value))
            case "user" | "account" | "partition":
                return Span(text, link=link("jobs", **{heading.column: value}, **link_parameters))
            case "label" if "job_id" in row:
                return Span(text, link=job_link(row["job_id"], row["run"]))
            case "remarks" if text:
                return Span(text, "warn") if row["has_findings"] else Span(text, "faint")
        return Span(text)

    show_rows(headings, rows, cell)
