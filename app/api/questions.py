"""The parameters that each route of the API takes. They are checked, and described, from these types."""

from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from rackpulse.analysis.efficiency import Grouping
from rackpulse.model.readings.base import Severity
from rackpulse.presentation.periods import parse_period

_Offset = Annotated[int, Meta(ge=0, le=10**9, description="How many items to skip")]
_Nodes = Annotated[str | None, Meta(description="Only those on these nodes: n07, n[01-16] or gpu*")]
_Moment = Annotated[
    str | None, Meta(description="A span before now, as 24h, or a time, as 2026-03-01T14:00, in UTC")
]


class Question(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The parameters of a call. Unknown ones are refused, since a mistyped filter would match everything."""


class Paged(Question, frozen=True, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=1000, description="The most items in one reply")] = 100
    offset: _Offset = 0


class InPeriod(Paged, frozen=True, kw_only=True):
    since: _Moment = None
    until: _Moment = None

    def period(self) -> tuple[datetime | None, datetime | None]:
        return parse_period(self.since, self.until, datetime.now(UTC))


class NodesQuestion(Paged, frozen=True, kw_only=True):
    node: _Nodes = None


class JobsQuestion(InPeriod, frozen=True, kw_only=True):
    user: str | None = None
    account: str | None = None
    partition: str | None = None
    state: Annotated[str | None, Meta(description="Such as running or completed")] = None
    name: Annotated[str | None, Meta(description="Any part of the job's name")] = None
    node: _Nodes = None
    array: Annotated[str | None, Meta(description="Only the tasks of this job array")] = None
    finding: Annotated[str | None, Meta(description="A kind of finding, such as idle_gpus; or any")] = None
    sort: Literal["newest", "gpus", "cores", "energy"] = "newest"


class JobQuestion(Paged, frozen=True, kw_only=True):
    job_id: Annotated[str, Meta(description="The job's id, a task's as 123_4, or NAMESPACE/NAME")]


class EfficiencyQuestion(InPeriod, frozen=True, kw_only=True):
    by: Annotated[Grouping | None, Meta(description="By default node for an operator, or else user")] = None
    sort: Literal["gpus", "cores", "energy", "name"] = "gpus"


class AlertsQuestion(InPeriod, frozen=True, kw_only=True):
    state: Literal["firing", "resolved"] | None = None
    severity: Annotated[Severity | None, Meta(description="Only those of at least this severity")] = None
    node: _Nodes = None
    job: str | None = None
    rule: Annotated[str | None, Meta(description="A name, or a pattern such as port_*")] = None
    silenced: Annotated[bool, Meta(description="Whether to include those that are silenced")] = False


class AlertQuestion(Question, frozen=True, kw_only=True):
    alert_id: Annotated[str, Meta(description="The alert's id, or its start")]


class IncidentsQuestion(InPeriod, frozen=True, kw_only=True):
    node: _Nodes = None


class SqlQuestion(Question, frozen=True, kw_only=True):
    query: Annotated[str, Meta(description="One DuckDB query that reads the views")]
    limit: Annotated[int, Meta(ge=1, le=10**7, description="The setting sql_rows limits it too")] = 10**7
    offset: _Offset = 0


class CommandQuestion(Question, frozen=True, kw_only=True):
    command: str
    arguments: Annotated[list[str], Meta(max_length=1)] = []
    options: Annotated[dict[str, str | None], Meta(description="By flag; null for a switch")] = {}
    columns: Annotated[
        Annotated[int, Meta(ge=1, le=10_000)] | None,
        Meta(description="The terminal's width, if there is one"),
    ] = None
    colour: bool = False
