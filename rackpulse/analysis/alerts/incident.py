"""Reads the metrics around an alert, for the device at fault and for its peers."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.alerts.search import is_job_rule
from rackpulse.analysis.arithmetic import round_up
from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.expiry import ReadPeriod, finest_kept, window_start
from rackpulse.analysis.history import HOURS, RESOLUTIONS, Resolution, select_lines
from rackpulse.analysis.queries import step_sql
from rackpulse.model import Alert
from rackpulse.model.catalogue import FAMILY_NAMED, FILESYSTEM, GPU, NIC, Family
from rackpulse.model.rules import RULES
from rackpulse.sinks.engine import identifier, literal

LOWEST, MEDIAN, HIGHEST = "peers' lowest", "peers' median", "peers' highest"
"""The values of `device` in the rows that summarise the peers."""
_MIN_MARGIN = timedelta(minutes=5)
_STEPS, _MAX_COLUMNS = 150, 6
_MAX_TICKS, _MAX_NODE_TICKS = 7200, 100_000
"""If the charted period has more ticks than either limit, the next coarser view is read."""


class PeerComparison(NamedTuple):
    family: Family
    columns: list[str]
    rows: pa.Table
    """Has `ts`, `device`, `stretch` and each of `columns`."""


class Incident:
    """The period and views to chart for an alert. If fine rows have expired, it uses coarser ones."""

    def __init__(self, alert: Alert, now: datetime) -> None:
        self._alert = alert
        end = alert.resolved_at or max(now, alert.updated_at)
        margin = max(_MIN_MARGIN, (end - alert.started_at) / 4)
        self.since, self.until = alert.started_at - margin, min(end + margin, max(now, end))
        self.is_of_job = is_job_rule(alert.rule)
        self._nodes = alert.evidence.get("nodes") or [alert.node]
        span_s = (self.until - self.since).total_seconds()
        max_ticks = min(_MAX_TICKS, _MAX_NODE_TICKS / len(self._nodes))
        self._wanted = next((one for one in RESOLUTIONS if span_s / one.least_step_s <= max_ticks), HOURS)
        self._span, self.has_expired = ReadPeriod(self.since, self.until, now), False
        self.step_s = self._step_s(self._wanted)
        self._charted = dict(_charted(alert)) if any(self._nodes) or self.is_of_job else {}
        self.views = [tier.view(one) for one in self._charted for tier in self._span.tiers(self._wanted)]

    def comparisons(self, connection: DuckDBPyConnection) -> Iterator[PeerComparison]:
        on_nodes = f"node IN ({', '.join(literal(node or '') for node in self._nodes)})"
        kept = finest_kept(connection, self._charted, self._wanted, self._span, on_nodes)
        if kept != self._wanted:
            self.since, self.has_expired = window_start(self.since, kept), True
            self.step_s = self._step_s(kept)
        for family, wanted in self._charted.items():
            view = kept.view(family)
            schema = connection.sql(f"FROM {view} LIMIT 0").to_arrow_table().schema
            numbers = {
                one.name for one in schema if pa.types.is_integer(one.type) or one.type == pa.float64()
            }
            if columns := [name for name in dict.fromkeys(wanted) if name in numbers][:_MAX_COLUMNS]:
                yield PeerComparison(family, columns, self._compare(connection, family, view, columns))

    def _step_s(self, resolution: Resolution) -> int:
        return round_up((self.until - self.since).total_seconds() / _STEPS, resolution.least_step_s)

    def _compare(
        self, connection: DuckDBPyConnection, family: Family, view: str, columns: Sequence[str]
    ) -> pa.Table:
        """Peers are summarised in SQL, so a job of any size gives only a few hundred rows."""

        def each(function: str) -> str:
            return ", ".join(f"{function}({name}) AS {name}" for name in map(identifier, columns))

        names = [DEVICES[family].label] if family in (GPU, NIC) else family.device_keys
        label = f"concat_ws(' ', {', '.join(['node', *names])})"
        culprit, peer_keys = _culprit(self._alert, family), self._peer_keys(family)
        is_culprit = " AND ".join(f"{identifier(key)} = $culprit_{key}" for key in culprit)
        parameters = {f"culprit_{key}": value for key, value in culprit.items()}
        if self._alert.rule == "job_idle_gpus" and (idle := self._alert.evidence.get("gpus")):
            is_culprit, parameters = f"list_contains($idle, {label})", {"idle": idle}
        parameters |= {"since": self.since, "until": self.until, "nodes": self._nodes} | peer_keys
        is_peer = "".join(f" AND {key} = ${key}" for key in peer_keys)
        # Only ports on the same fabric are peers: a storage port differs from a compute port.
        fabric = "coalesce(fabric, transport)" if family is NIC else "NULL::VARCHAR"
        peers = (
            f"SELECT ts, {literal(name)}, max(step_s), {each(function)} FROM others GROUP BY ts"
            for name, function in [(LOWEST, "min"), (MEDIAN, "median"), (HIGHEST, "max")]
        )
        # If the tick does not divide the step, consecutive points may be a tick plus a step apart.
        query = f"""
            WITH steps AS MATERIALIZED (
                SELECT {step_sql("ts", self.step_s)} AS ts,
                    {label} AS device, max(tick_s) + {self.step_s} AS step_s, {each("avg")},
                    coalesce({is_culprit}, false) AS is_culprit, max({fabric}) AS fabric
                FROM {view}
                WHERE ts BETWEEN $since AND $until AND node IN (SELECT unnest($nodes::VARCHAR[])){is_peer}
                GROUP BY ALL
            ), others AS (
                FROM steps WHERE NOT is_culprit
                    AND coalesce(fabric = (SELECT mode(fabric) FROM steps WHERE is_culprit), true)
            )
            SELECT * EXCLUDE (is_culprit, fabric) FROM steps WHERE is_culprit
            UNION ALL {" UNION ALL ".join(peers)}"""
        return select_lines(connection, query, self.since, self.until, parameters)

    def _peer_keys(self, family: Family) -> dict[str, Any]:
        """Return the column values, other than the node, that a row must have to be a peer."""
        if family is NIC:
            return {"kind": self._alert.evidence.get("kind", "rdma")}
        return {"job_id": self._alert.job_id} if self.is_of_job else {}


def _charted(alert: Alert) -> Iterator[tuple[Family, Sequence[str]]]:
    """Yield each family that is charted for the alert, with its columns."""
    evidence = alert.evidence
    if alert.rule not in RULES:
        if evidence.get("view") in FAMILY_NAMED:
            yield FAMILY_NAMED[evidence["view"]], list(evidence.get("readings", ()))
        return
    if not (rule := RULES[alert.rule]).view:
        return
    family, columns = FAMILY_NAMED[rule.view], list(rule.columns)
    if grown := [f"{name}_total" for name in evidence.get("increases", ())]:
        columns = [*grown[: _MAX_COLUMNS - 1], *(name for name in columns if not name.endswith("_total"))]
    if family is GPU and _is_of_port(alert):
        yield NIC, ["tx_mbps", "rate_gbps", "symbol_errors_total"]
    elif alert.rule == "job_straggler":
        columns.append("temp_c")
    yield family, columns


def _is_of_port(alert: Alert) -> bool:
    return alert.rule in RULES and alert.evidence.get("port") is not None


def _culprit(alert: Alert, family: Family) -> dict[str, Any]:
    """Return the column values that identify the device at fault. A node of None matches no row."""
    if family is GPU and _is_of_port(alert):
        return {"node": alert.node}
    keys = {key: alert.evidence[key] for key in family.device_keys if alert.evidence.get(key) is not None}
    name = "mount" if family is FILESYSTEM else "device"
    if alert.device and name in family.fields and "uuid" not in keys:  # A reboot may renumber the GPUs.
        keys.setdefault(name, alert.device)
    return {"node": alert.node} | keys
