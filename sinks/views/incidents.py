"""The `incidents` view: one row for each failure of a node, from its first alert to its repair.

docs/concepts/reliability.md gives the definitions. Each alert makes a span, which a repair or a drain may
lengthen. Spans of one node that overlap, or nearly do, are one incident.
"""

from collections.abc import Callable, Mapping

from rackpulse.model.jobs.node_states import IN_SERVICE, NOT_RESPONDING, OUT_OF_SERVICE
from rackpulse.model.rules import CAUSES, NO_FAULTS_OF_NODES, XID_CAUSES
from rackpulse.sinks.engine import look_up_sql
from rackpulse.sinks.tables.schemas.catalogue import INVENTORY, NODE_STATES
from rackpulse.sinks.views.files import Files
from rackpulse.sinks.views.scans import scan_table

ONE_INCIDENT_MIN = 5
"""Alerts this close together are one failure, because one fault often sets off several rules."""
_NO_ALERT = "not_responding"
"""Stands in for a rule when the scheduler marks a node down. An idle node has no critical alert then."""
_NEVER = "'infinity'::TIMESTAMPTZ"
# Only hourly rows never expire, and they show how much of an hour is missing but not which part. So an alert
# counts as backfilled only if the gaps in the hours around it add up to less than half of its duration.
BACKFILLED_IDS = """(
    SELECT id FROM (
        SELECT id, node, started_at, resolved_at,
            unnest(range(epoch(started_at)::BIGINT // 3600, epoch(resolved_at)::BIGINT // 3600 + 1)) AS hour
        FROM alerts WHERE rule = 'node_silent' AND resolved_at NOTNULL
    ) AS silence JOIN _coverage ON silence.node = _coverage.node AND hour = epoch_us(ts) // 3_600_000_000
    GROUP BY id, started_at, resolved_at
    HAVING greatest(epoch(max(ts__max)) + max(tick_ms__last) / 1e3, epoch(resolved_at))
        - least(epoch(min(ts__min)), epoch(started_at)) - sum(samples__sum * tick_ms__last / 1e3)
        < (epoch(resolved_at) - epoch(started_at)) / 2
)"""
"""SQL for the `node_silent` alerts whose samples arrived later: the node was only cut off or delayed."""


_FAULTS = f"""
    SELECT id, node, rule, severity, summary, job_id, origin,
        coalesce(if(rule != 'node_silent', TRY_CAST(evidence ->> 'escalated_at' AS TIMESTAMPTZ), NULL),
            started_at) AS started_at,
        coalesce(resolved_at, {_NEVER}) AS resolved_at, evidence ->> 'uuid' AS uuid,
        coalesce(
            if(rule = 'xid', {look_up_sql("evidence ->> 'cause'", XID_CAUSES)}, NULL),
            {look_up_sql("rule", CAUSES)}, rule
        ) AS cause
    FROM alerts
    WHERE node NOTNULL AND severity != 'info' AND rule NOT IN {NO_FAULTS_OF_NODES}
        AND id NOT IN {BACKFILLED_IDS}
    UNION ALL BY NAME
    SELECT node || ' ' || epoch_us(min(ts)) AS id, node, '{_NO_ALERT}' AS rule, 'critical' AS severity,
        node || ' is down in the scheduler: ' || min(reason) AS summary, min(origin) AS origin,
        least(min(ts), reason_at) AS started_at, min(ts) AS resolved_at, '{CAUSES["node_silent"]}' AS cause
    FROM _node_states WHERE state = 'down' AND reason ILIKE '{NOT_RESPONDING}%' GROUP BY node, reason_at"""
# A repair belongs to one alert since the node's previous repair: the latest critical one, or else the latest.
_REPAIRED = """
    SELECT id, repair.ts AS repaired_at
    FROM (
        SELECT number, node, ts,
            lag(ts, 1, '-infinity'::TIMESTAMPTZ) OVER (PARTITION BY node ORDER BY ts) AS previous
        FROM actions WHERE kind = 'repair'
    ) AS repair JOIN faults ON repair.node = faults.node AND started_at > previous AND started_at <= repair.ts
        AND resolved_at >= repair.ts - INTERVAL 7 DAYS
    QUALIFY row_number() OVER (
        PARTITION BY number ORDER BY severity = 'critical' DESC, started_at DESC, id
    ) = 1"""
# The times in which a node was drained or down, by the scheduler's poller and by our own actions.
_OUTAGES = f"""
    SELECT node, ts AS since, until FROM (
        SELECT node, ts, is_out, lead(ts, 1, {_NEVER}) OVER (PARTITION BY node ORDER BY ts) AS until FROM (
            FROM (
                SELECT node, ts, state IN {OUT_OF_SERVICE} AS is_out FROM _node_states
                WHERE state IN {OUT_OF_SERVICE} OR (may_have_returned AND state IN {IN_SERVICE})
                UNION ALL
                SELECT node, ts, kind = 'drain' FROM actions WHERE kind IN ('drain', 'undrain', 'drain_ended')
            ) SEMI JOIN faults USING (node)
            QUALIFY is_out IS DISTINCT FROM lag(is_out) OVER (PARTITION BY node ORDER BY ts)
        )
    ) WHERE is_out"""
# A warning is a failure only from when the node was taken out of service to repair it. A repair note never
# lengthens the downtime, since it may be written days later.
_SPANS = """
    SELECT * REPLACE (if(severity = 'critical', started_at, greatest(started_at, out_since)) AS started_at),
        greatest(resolved_at, out_until) AS back_at,
        greatest(resolved_at, if(repaired_at > out_until, out_until, repaired_at)) AS ended_at
    FROM (
        SELECT faults.*, repaired_at, min(since) AS out_since, max(until) AS out_until
        FROM faults LEFT JOIN repaired USING (id) LEFT JOIN outages ON outages.node = faults.node
            AND until > started_at
            AND (since - INTERVAL 1 HOUR <= resolved_at OR repaired_at BETWEEN since AND until)
        GROUP BY ALL
    ) WHERE severity = 'critical' OR (repaired_at NOTNULL AND out_since NOTNULL)"""
_MEMBERS = f"""
    SELECT *, sum(is_first::INT) OVER in_order AS nth,
        max(started_at) FILTER (is_first) OVER in_order AS began_at
    FROM (
        SELECT *, coalesce(started_at - INTERVAL {ONE_INCIDENT_MIN} MINUTES
            > max(back_at) OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), true) AS is_first
        FROM spans WINDOW in_order AS (PARTITION BY node ORDER BY started_at, id)
    ) WINDOW in_order AS (PARTITION BY node ORDER BY started_at, id)"""
# Of the alerts that begin together, an Xid tells most about the cause.
_FIRST = "ORDER BY floor(epoch(started_at - began_at) / 60), rule != 'xid', started_at, id"
_GROUPS = f"""
    SELECT node, nth, min(started_at) AS started_at, max(ended_at) AS alerts_ended_at,
        max(repaired_at) AS noted_at, max(back_at) AS back_at, max(origin) AS origin,
        first(id {_FIRST}) AS id, first(cause {_FIRST}) AS cause,
        first(rule {_FIRST}) AS rule, first(summary {_FIRST}) AS summary,
        coalesce(list(id {_FIRST}) FILTER (rule != '{_NO_ALERT}'), []) AS alert_ids
    FROM members GROUP BY node, nth"""
_GPUS = f"""
    SELECT node, nth, map(list(uuid), list(cause)) AS failed_gpus FROM (
        SELECT node, nth, uuid, first(cause {_FIRST}) AS cause FROM members
        WHERE uuid NOTNULL GROUP BY node, nth, uuid
    ) GROUP BY node, nth"""
_RUNS = """FROM jobs JOIN (
    SELECT job_id, run, node, gpus AS gpus_on_node FROM job_nodes SEMI JOIN faults USING (node)
) USING (job_id, run)"""
# A drained node finishes its jobs, and one that nobody has drained goes on taking them. A running
# job's summary may be minutes old, so it counts as holding its GPUs for up to 10 minutes more.
_HELD_BY_JOBS = """
    SELECT failures.node, nth, gpus_on_node, greatest(runs.started_at, failures.started_at) AS since,
        least(back_at, now(), to_timestamp(
            epoch(runs.started_at) + elapsed_s + coalesce(suspended_s, 0) + if(state = 'RUNNING', 600, 0)
        )) AS until
    FROM failures JOIN runs ON runs.node = failures.node AND runs.started_at < back_at
    WHERE gpus_on_node > 0 AND since < until"""
# Each downtime, cut wherever a job takes or gives up GPUs.
_DOWNTIME_PARTS = """
    SELECT node, nth, list({'since': ts, 'until': until, 'held': held} ORDER BY ts) AS parts FROM (
        SELECT node, nth, ts, lead(ts) OVER in_order AS until, sum(sum(taken)) OVER in_order AS held FROM (
            SELECT node, nth, unnest([since, until]) AS ts, unnest([gpus_on_node, -gpus_on_node]) AS taken
            FROM held_by_jobs
            UNION ALL
            SELECT node, nth, unnest([started_at, greatest(least(back_at, now()), started_at)]), 0
            FROM failures
        ) GROUP BY node, nth, ts WINDOW in_order AS (PARTITION BY node, nth ORDER BY ts)
    ) WHERE until NOTNULL GROUP BY node, nth"""
_REPAIRS = """
    SELECT failures.node, nth, arg_max(author, ts) AS repaired_by, arg_max(reason, ts) AS repair_note,
        max(ts) AS repaired_at
    FROM failures JOIN actions ON kind = 'repair' AND actions.node = failures.node
        AND ts BETWEEN started_at AND greatest(back_at, noted_at)
    GROUP BY failures.node, nth"""
# A run counts for one incident only, even if several of its nodes failed.
_STOPPED = """
    SELECT node, nth, list(job_id ORDER BY job_id) FILTER (state != 'ENDED') AS stopped_jobs,
        if(bool_or(state = 'ENDED' OR lost_gpu_hours ISNULL), NULL, sum(lost_gpu_hours)) AS lost_gpu_hours,
        count(*) AS jobs
    FROM (
        SELECT members.node, nth, runs.job_id, state,
            gpus * least(elapsed_s - coalesce(hung_s, 0), 1800) / 3600
                + coalesce(hung_gpu_hours, 0) AS lost_gpu_hours
        FROM (
            FROM runs WHERE state IN ('FAILED', 'NODE_FAIL', 'REQUEUED', 'UNKNOWN', 'ENDED')
                OR (state IN ('TIMEOUT', 'CANCELLED') AND hung_s > 0)
        ) AS runs JOIN members ON runs.node = members.node AND runs.started_at <= members.started_at
            AND coalesce(members.job_id = runs.job_id, true) AND severity = 'critical'
            AND epoch(runs.ended_at) - coalesce(hung_s, 0) - epoch(members.started_at) BETWEEN -300 AND 600
            AND (members.job_id NOTNULL OR runs.ended_at >= members.started_at - INTERVAL 1 MINUTE)
        QUALIFY row_number() OVER (PARTITION BY runs.job_id, run ORDER BY members.started_at, id) = 1
    ) GROUP BY node, nth"""
_INCIDENTS = f"""
    SELECT id, node, started_at, nullif(ended_at, {_NEVER}) AS ended_at, nullif(back_at, {_NEVER}) AS back_at,
        cause, rule, summary, coalesce(failed_gpus, MAP {{}}) AS failed_gpus, alert_ids,
        repaired_by, repair_note,
        if(isfinite(ended_at), (epoch(ended_at) - epoch(started_at)) / 3600, NULL) AS repair_hours,
        greatest(epoch(least(back_at, now())) - epoch(started_at), 0) / 3600 AS down_hours,
        gpus,
        if(gpus NOTNULL, [
            {{'since': part.since, 'until': part.until, 'gpus': (gpus - part.held)::DOUBLE}}
            FOR part IN coalesce(parts, []) IF part.held < gpus
        ], NULL) AS down_gpus,
        list_sum([0] || [
            part.gpus * (epoch(part.until) - epoch(part.since)) / 3600 FOR part IN down_gpus
        ]) AS down_gpu_hours,
        coalesce(stopped_jobs, []) AS stopped_jobs,
        if(jobs NOTNULL, lost_gpu_hours, 0) AS stopped_gpu_hours, origin
    FROM (
        SELECT *,
            if(repaired_at ISNULL, back_at, greatest(least(repaired_at, back_at), alerts_ended_at))
                AS ended_at,
            coalesce((
                SELECT arg_max(json_array_length(document, 'gpus'), ts)::BIGINT FROM inventories
                WHERE inventories.node = failures.node AND ts < started_at - INTERVAL 1 MINUTE
            ), (SELECT gpus FROM nodes WHERE nodes.node = failures.node)) AS gpus
        FROM failures LEFT JOIN repairs USING (node, nth) LEFT JOIN stopped USING (node, nth)
            LEFT JOIN downtime_parts USING (node, nth) LEFT JOIN their_gpus USING (node, nth)
    )"""


def incidents_query(files: Files, views: Mapping[str, Callable[[], str]]) -> str:
    """`views` has the other views, public and private, which may not exist in the connection."""
    used = ("alerts", "actions", "jobs", "job_nodes", "nodes", "_coverage")
    steps = {name: views[name]() for name in used} | {
        "_node_states": f"FROM {scan_table(files, NODE_STATES)}",
        "inventories": f"FROM {scan_table(files, INVENTORY)}",
        "faults": _FAULTS,
        "repaired": _REPAIRED,
        "outages": _OUTAGES,
        "spans": _SPANS,
        "members": _MEMBERS,
        "failures": _GROUPS,
        "their_gpus": _GPUS,
        "runs": _RUNS,
        "held_by_jobs": _HELD_BY_JOBS,
        "downtime_parts": _DOWNTIME_PARTS,
        "repairs": _REPAIRS,
        "stopped": _STOPPED,
    }
    return f"WITH {', '.join(f'{name} AS ({query})' for name, query in steps.items())} {_INCIDENTS}"
