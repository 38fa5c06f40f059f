"""The addresses that are measured, and what each has to show."""

from typing import NamedTuple
from urllib.parse import urlencode

from rackpulse.sinks.views.create import connect_views
from rackpulse.system.addresses import StoreAddress

_ANY_NODE, _ANY_USER = r"r\d\dn\d", r"user\d\d"
_QUESTIONS = {
    "hottest GPUs of the day": """SELECT node, device, max(temp_c_max) AS hottest_c FROM gpu_1h
        WHERE ts >= TIMESTAMPTZ '{end}' - INTERVAL 1 DAY GROUP BY ALL ORDER BY hottest_c DESC LIMIT 20""",
    "link errors of the month": """SELECT node, device, sum(symbol_errors) AS errors FROM nic_1h
        GROUP BY ALL ORDER BY errors DESC LIMIT 20""",
}


class Address(NamedTuple):
    label: str
    route: str
    parameters: dict[str, str]
    shows: str
    """A pattern of something from the store."""
    charts: int
    """The least number."""


def addresses(data: StoreAddress) -> list[Address]:
    with connect_views(data, ["nodes", "alerts", "jobs", "check_runs"]) as connection:
        [(node, end, alert, job, check)] = connection.sql(
            """SELECT median(node), max(last_seen),
                (SELECT arg_max(id, (started_at, id)) FROM alerts WHERE state = 'firing'),
                (SELECT arg_max(job_id, (ended_at, job_id)) FROM jobs WHERE nodes > 2 AND ended_at NOTNULL),
                (SELECT arg_max(check_id, ts) FROM check_runs)
            FROM nodes"""
        ).fetchall()
    return [
        _address("", _ANY_NODE),
        _address("", _ANY_NODE, metric="port_errors", since="30d"),
        _address("nodes", node),
        _address("node", "mlx5_7", node=node),
        *(
            _address("node", "mlx5_7", 10, node=node, tab="history", since=since)
            for since in ("15m", "24h", "30d")
        ),
        _address("node", "Simulating", node=node, tab="logs"),
        _address("alerts", _ANY_NODE),
        _address("alerts", _ANY_NODE, 1, alert=alert),
        _address("reliability", "Availability"),
        _address("fabric", "400 Gb/s"),
        _address("fabric", _ANY_NODE, 1, check=check),
        *(
            _address("efficiency", shows, 1, by=by, **period)
            for by, shows in [("node", _ANY_NODE), ("user", _ANY_USER)]
            for period in ({}, {"since": "24h"}, {"since": "30d"})
        ),
        _address("jobs", _ANY_USER),
        _address("jobs", _ANY_NODE, 3, job=job),
        *(
            _address("explore", _ANY_NODE, 1, by="node", since=since)
            for since in ("5m", "1h", "6h", "24h", "7d", "30d")
        ),
        _address("explore", _ANY_NODE, 1, by="device", view="heat", since="24h"),
        _address("explore", _ANY_NODE, 1, metric="nic.new_errors", by="device", since="30d"),
        _address("explore", _ANY_USER, 1, stat="p95", by="user", since="7d", compare="true"),
        _address("explore", _ANY_NODE, 1, by="device", job=job, since="24h"),
        *(
            _address("sql", _ANY_NODE, q=query.format(end=end))._replace(label=f"/sql: {title}")
            for title, query in _QUESTIONS.items()
        ),
    ]


def _address(route: str, shows: str, charts: int = 0, /, **parameters: str) -> Address:
    return Address(f"/{route}?{urlencode(parameters)}".rstrip("?"), route, parameters, shows, charts)
