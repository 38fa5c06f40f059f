"""What each route of the API answers. All of them read through the viewer's `StoreAccess`."""

import json
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import msgspec
from natsort import natsorted

from rackpulse.analysis import efficiency
from rackpulse.analysis.alerts import search as alert_search
from rackpulse.analysis.efficiency import groupings_for, report_for
from rackpulse.analysis.jobs import error_counts, search
from rackpulse.analysis.jobs.alerted import KINDS
from rackpulse.analysis.jobs.script import script_change
from rackpulse.analysis.queries import select
from rackpulse.app.api import questions
from rackpulse.app.components.store import StoreAccess
from rackpulse.app.settings import job_thresholds, query_limits
from rackpulse.model.rows import Row
from rackpulse.model.selections import read_selection
from rackpulse.system.errors import RackpulseError

Answer = dict[str, Any]

_INCIDENTS = """FROM incidents WHERE coalesce(back_at >= $since, true) AND coalesce(started_at < $until, true)
    ORDER BY started_at DESC, node"""


class NotFoundError(RackpulseError):
    """It does not exist, or the viewer may not see it. The reply must not reveal which."""


def me(access: StoreAccess, _: questions.Question) -> Answer:
    viewer = access.viewer
    return {"name": viewer.name, "role": viewer.role, "user": viewer.user, "accounts": viewer.accounts}


def nodes(access: StoreAccess, asked: questions.NodesQuestion) -> Answer:
    with access.connect(["nodes"]) as connection:
        rows = natsorted(select(connection, "FROM nodes"), key=lambda row: row["node"])
    return _page(_on_nodes(rows, asked.node), asked)


def jobs(access: StoreAccess, asked: questions.JobsQuestion) -> Answer:
    _check_choice("finding", asked.finding, [search.ANY_FINDING, *KINDS])
    _check_choice("state", asked.state and asked.state.upper(), search.STATES)
    since, until = asked.period()
    wanted = search.JobFilter(*(getattr(asked, name) for name in search.JobFilter._fields))
    wanted, count = wanted._replace(since=since, until=until), asked.offset + asked.limit + 1
    with access.connect(search.VIEWS) as connection:
        found = search.find_jobs(connection, wanted, job_thresholds(), asked.sort, count)
        return _page(map(search.Job.as_listed, found), asked)


def job(access: StoreAccess, asked: questions.JobQuestion) -> Answer:
    with access.connect(search.VIEWS + error_counts.VIEWS) as connection:
        runs = search.runs_of(connection, asked.job_id, job_thresholds())
    if not runs:
        raise NotFoundError(f"there is no job {asked.job_id!r} that you can see")
    scripts = ((run, script_change(run.row, run.verdict.findings)) for run in runs)
    return _page((run.as_record() | {"script": script._asdict()} for run, script in scripts), asked)


def efficiency_report(access: StoreAccess, asked: questions.EfficiencyQuestion) -> Answer:
    scope = access.viewer.scope
    by = asked.by or groupings_for(scope)[0]
    with access.connect(efficiency.VIEWS) as connection:
        period = efficiency.choose_period(connection, *asked.period(), datetime.now(UTC))
        found = report_for(connection, scope, period, by, asked.sort)
    rows = ({name: row[name] for name in efficiency.columns_of(by)} for row in found.rows)
    return _page(rows, asked) | {"since": period.since, "until": period.until, "cluster": found.cluster}


def alerts(access: StoreAccess, asked: questions.AlertsQuestion) -> Answer:
    read_selection(asked.node or "", "node")
    wanted = alert_search.AlertFilter(asked.node, asked.job, asked.rule, asked.severity, asked.state)
    with access.connect(alert_search.VIEWS) as connection:
        found = alert_search.alerts_within(connection, *asked.period())
    return _page(alert_search.filter_alerts(found, wanted, with_silenced=asked.silenced).alerts, asked)


def alert(access: StoreAccess, asked: questions.AlertQuestion) -> Answer:
    with access.connect(alert_search.VIEWS) as connection:
        if not select(connection, "FROM alerts WHERE starts_with(id, $id) LIMIT 1", id=asked.alert_id):
            raise NotFoundError(f"there is no alert {asked.alert_id!r} that you can see")
        return msgspec.structs.asdict(alert_search.find_alert(connection, asked.alert_id))


def incidents(access: StoreAccess, asked: questions.IncidentsQuestion) -> Answer:
    since, until = asked.period()
    with access.connect(["incidents"]) as connection:
        return _page(_on_nodes(select(connection, _INCIDENTS, since=since, until=until), asked.node), asked)


def sql(access: StoreAccess, asked: questions.SqlQuestion) -> Answer:
    allowed, end = query_limits(), asked.offset + asked.limit
    limits = msgspec.structs.replace(allowed, rows=min(allowed.rows, end))
    result = access.run_query(asked.query, limits, "UTC", lambda _: None)
    has_next = result.cut == "rows" and end < allowed.rows
    rows = result.rows.slice(asked.offset).to_pylist()
    for row in rows:  # Lists and structs come as JSON text, which must not be encoded a second time.
        row.update({name: json.loads(row[name]) for name in result.nested if row[name] is not None})
    return {
        "columns": result.rows.column_names,
        "items": rows,
        "next_offset": end if has_next else None,
        "cut": None if has_next else result.cut,
    }


def _page(items: Iterable[object], asked: questions.Paged) -> Answer:
    end = asked.offset + asked.limit
    found = list(islice(items, asked.offset, end + 1))
    return {"items": found[: asked.limit], "next_offset": end if found[asked.limit :] else None}


def _on_nodes(rows: Iterable[Row], names: str | None) -> Iterable[Row]:
    return [row for row in rows if read_selection(names, "node").has(row["node"])] if names else rows


def _check_choice(name: str, given: str | None, known: list[str]) -> None:
    if given and given not in known:
        raise RackpulseError(f"{name} must be one of {', '.join(known)}")
