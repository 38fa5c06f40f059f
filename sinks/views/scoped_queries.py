"""The views as a reader with a scope gets them. Such a reader cannot use a view that is not named here.

The scheduler uses job ids again, so a row belongs to a run only if its time fits too.
"""

from collections.abc import Callable, Mapping
from functools import cache, partial

from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, NIC
from rackpulse.model.rules import CAUSES, RULES
from rackpulse.sinks.engine import literal, look_up_sql
from rackpulse.sinks.tables.schemas.jobs import job_queries, latest_summaries
from rackpulse.sinks.views.efficiency import OF_NODES
from rackpulse.sinks.views.scope import Scope

Queries = Mapping[str, Callable[[], str]]

_UNRESTRICTED = ("nodes", "gpu_inventory", "_last_samples", "_coverage")
"""These views describe only hardware and clocks, and the cluster's totals need them."""
_WINDOWS_S = {"": 0, "_1m": 60, "_1h": 3600}
_CLOCKS_APART = "INTERVAL 1 MINUTE"

_XID_RULES = ("xid", "xid_application")
_JOB_RULES = tuple(name for name, rule in RULES.items() if rule.scope == "job")
_SHOWN_WHOLE = tuple(sorted({*CAUSES, *_JOB_RULES} - {*_XID_RULES, "disk_full"}))
"""The rules whose text and evidence are about hardware or their one job. Others may name anybody's."""
_XID_EVIDENCE = ("device", "uuid", "pci", "kind", "code", "cause", "meaning")
_PUBLIC_MOUNTS = ("/", "/tmp", "/var", "/dev/shm", "/scratch", "/local")
"""Any other mount point may name a user or a job."""


def scoped_queries(whole: Queries, scope: Scope) -> dict[str, Callable[[], str]]:
    """Restrict `whole`, which has all public and private views, to the rows that the scope covers."""
    is_own = _is_own(scope)

    @cache
    def summaries() -> str:
        return f"({whole['_job_summaries']()})"

    def own_summaries() -> str:
        return f"({latest_summaries(summaries())} WHERE {is_own})"

    def over(name: str, restrict: Callable[[str, str], str]) -> Callable[[], str]:
        return lambda: restrict(f"({whole[name]()})", _own_runs(summaries(), is_own))

    queries = {name: whole[name] for name in _UNRESTRICTED} | job_queries(own_summaries)
    restrictions: dict[str, Callable[..., str]] = {
        GPU.name: _of_own_gpus,
        **dict.fromkeys(["mig", "job_usage"], _of_own_jobs),
        **dict.fromkeys([CPU.name, NIC.name, FILESYSTEM.name], _of_own_nodes),
    }
    for suffix, window_s in _WINDOWS_S.items():
        for family, restrict in restrictions.items():
            queries[family + suffix] = over(family + suffix, partial(restrict, window_s=window_s))
    return queries | {
        "_job_summaries": lambda: f"FROM {own_summaries()} UNION ALL BY NAME {_grants(summaries(), is_own)}",
        "_ledger_1m": over("_ledger_1m", partial(_usage, scope=scope)),
        "_ledger_1h": over("_ledger_1h", partial(_usage, scope=scope)),
        "alerts": over("alerts", _alerts),
        "job_records": lambda: f"FROM ({whole['job_records']()}) WHERE {is_own}",
        "pending_jobs": lambda: f"FROM ({whole['pending_jobs']()}) WHERE {is_own}",
    }


def _is_own(scope: Scope) -> str:
    conditions = [f"account = {literal(account)}" for account in scope.accounts]
    conditions += [f'"user" = {literal(scope.user)}'] if scope.user else []
    return f"coalesce({' OR '.join(conditions) or 'false'}, false)"


def _own_runs(summaries: str, is_own: str) -> str:
    """Return SQL for the reader's runs: their times with a margin for clocks, and when others had the id."""
    return f"""(
        SELECT job_id AS own_id, per_node, per_gpu,
            max(ended_at) FILTER (NOT {is_own}) OVER (runs ROWS UNBOUNDED PRECEDING) AS others_until,
            min(started_at) FILTER (NOT {is_own}) OVER (runs ROWS BETWEEN 1 FOLLOWING AND UNBOUNDED FOLLOWING)
                AS others_since,
            greatest(started_at - {_CLOCKS_APART}, others_until + INTERVAL 1 MICROSECOND) AS own_since,
            least(ended_at + {_CLOCKS_APART}, others_since, 'infinity') AS own_until
        {latest_summaries(summaries)} WHERE started_at NOTNULL
        WINDOW runs AS (PARTITION BY job_id ORDER BY started_at) QUALIFY {is_own}
    )"""


def _during(window_s: int) -> str:
    """A window that a run shares with somebody else's run of the same id is left out."""
    end = f"ts + INTERVAL {window_s} SECONDS"
    return f"""{end} >= own_since AND ts < own_until
        AND ts > coalesce(others_until, '-infinity') AND {end} <= coalesce(others_since, 'infinity')"""


def _of_own_jobs(rows: str, runs: str, window_s: int) -> str:
    return f"FROM {rows} SEMI JOIN {runs} ON job_id = own_id AND {_during(window_s)}"


def _of_own_nodes(rows: str, runs: str, window_s: int, listed_in: str = "per_node") -> str:
    nodes = f"SELECT unnest({listed_in} ->> '$[*].node') AS own_node, * FROM {runs}"
    return f"FROM {rows} SEMI JOIN ({nodes}) ON node = own_node AND {_during(window_s)}"


def _of_own_gpus(rows: str, runs: str, window_s: int) -> str:
    """The rows of an imported GPU log name no job, so they are matched by node."""
    logged = f"(FROM {rows} WHERE origin = 'imported' AND job_id ISNULL)"
    of_jobs = _of_own_jobs(rows, runs, window_s)
    return f"{of_jobs} UNION ALL {_of_own_nodes(logged, runs, window_s, 'per_gpu')}"


def _grants(summaries: str, is_own: str) -> str:
    """What others were granted, from which advice estimates a partition's limits. These rows have no id.

    A user whom the reader can see keeps their name, so that they do not count as two users.
    """
    is_seen = f'"user" IN (SELECT "user" FROM {summaries} WHERE {is_own})'
    return f"""SELECT partition, if({is_seen}, "user", md5("user")) AS "user",
            started_at, nodes, mem_limit_bytes, time_limit_s
        FROM {summaries} WHERE NOT {is_own}"""


def _usage(rows: str, runs: str, scope: Scope) -> str:
    """The nodes' rows make the cluster's totals. A row with the user's name is theirs, whatever its clock."""
    is_named = f"user__max = {literal(scope.user)}" if scope.user else "false"
    return f"""SELECT * REPLACE (if({OF_NODES}, NULL, job_id) AS job_id) FROM {rows} AS parts
        WHERE {OF_NODES} OR {is_named} OR EXISTS (
            FROM {runs} WHERE parts.job_id = own_id AND ts__max >= own_since AND ts__max < own_until
        )"""


def _alerts(rows: str, runs: str) -> str:
    """Keep the alerts about the reader's runs. Hide others' jobs and processes, and operators' notes."""
    xid_evidence = ", ".join(f"'{key}', evidence -> '{key}'" for key in _XID_EVIDENCE)
    kind = "(evidence ->> 'kind')"
    place = f"concat_ws(if({kind} = 'sxid', ' NVSwitch ', ' GPU '), node, device)"
    event = f"""if({kind} LIKE 'amdgpu%', replace({kind}, '_', ' '),
        concat(if({kind} = 'sxid', 'SXid ', 'Xid '), evidence ->> 'code'))"""
    hides_device = f"rule NOT IN {tuple(RULES)} OR (rule = 'disk_full' AND device NOT IN {_PUBLIC_MOUNTS})"
    title = look_up_sql("rule", {name: rule.title for name, rule in RULES.items()})
    return f"""
        WITH all_alerts AS {rows}, touched AS (
            SELECT id, list(DISTINCT own_id ORDER BY own_id) AS own_ids
            FROM (SELECT *, unnest(list_append(jobs, job_id)) AS named FROM all_alerts) JOIN {runs}
                ON named = own_id AND started_at < own_until
                AND coalesce(resolved_at, 'infinity') >= own_since
            WHERE rule NOT IN {_JOB_RULES} OR (job_id = own_id AND started_at >= own_since)
            GROUP BY id
        )
        SELECT * EXCLUDE (own_ids) REPLACE (
            if(list_contains(own_ids, job_id), job_id, NULL) AS job_id,
            own_ids AS jobs,
            if({hides_device}, NULL, device) AS device,
            CASE
                WHEN rule IN {_SHOWN_WHOLE} THEN summary
                WHEN rule IN {_XID_RULES} THEN
                    concat({place}, ': ', {event}, '. ' || (evidence ->> 'meaning'))
                WHEN rule = 'oom_kill' THEN node || ' killed a process, or several, for lack of memory'
                WHEN rule = 'disk_full' AND NOT ({hides_device}) THEN summary
                ELSE concat(coalesce({title}, 'The rule ' || rule || ' fired'), ' on ' || node)
            END AS summary,
            CASE
                WHEN rule IN {_SHOWN_WHOLE} THEN evidence
                WHEN rule IN {_XID_RULES} THEN json_merge_patch('{{}}', json_object({xid_evidence}))
                WHEN rule = 'oom_kill' THEN json_object(
                    'ended_jobs', list_intersect(coalesce(evidence ->> '$.ended_jobs[*]', []), own_ids)
                )
                ELSE '{{}}'::JSON
            END AS evidence,
            if(silenced_by NOTNULL, 'an operator', NULL) AS silenced_by,
            if(acked_by NOTNULL, 'an operator', NULL) AS acked_by,
            if(silenced_by NOTNULL, 'only operators see why', NULL) AS silence_reason,
            if(acked_by NOTNULL, 'only operators see the note', NULL) AS ack_reason
        ) FROM all_alerts JOIN touched USING (id)"""
