"""The metrics around an alert: its culprit's, and the spread of its peers'."""

import math
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.expiry import Span, finest_kept, window_start
from rackpulse.analysis.history import HOURS, RESOLUTIONS, Resolution, with_stretches
from rackpulse.model import Alert
from rackpulse.model.catalogue import FAMILIES, FILESYSTEM, GPU, NIC, Family
from rackpulse.model.rules import RULES
from rackpulse.sinks.engine import identifier, literal
from rackpulse.sinks.views.pruning import pruning_files

LOWEST, MEDIAN, HIGHEST = "peers' lowest", "peers' median", "peers' highest"
"""They stand in the place of a device's name."""
_FAMILIES = {family.name: family for family in FAMILIES}
_LEAST_MARGIN = timedelta(minutes=5)
_STEPS, _MOST_COLUMNS = 150, 6
_MOST_TICKS, _MOST_NODE_TICKS = 7200, 100_000
"""Beyond either, the next coarser view is read."""
_LABELS = {
    GPU: "concat(node, ' GPU ', coalesce(device, uuid))",
    NIC: "concat_ws(':', concat(node, ' ', device), nullif(port, 1))",
}


class Comparison(NamedTuple):
    family: Family
    columns: list[str]
    rows: pa.Table
    """`ts`, `device`, `stretch` and the columns."""


class Incident:
    """The period and the views to read follow from the alert. Where rows have expired, the steps grow."""

    def __init__(self, alert: Alert, now: datetime) -> None:
        self._alert = alert
        end = alert.resolved_at or max(now, alert.updated_at)
        margin = max(_LEAST_MARGIN, (end - alert.started_at) / 4)
        self.since, self.until = alert.started_at - margin, min(end + margin, max(now, end))
        self.is_of_job = alert.rule in RULES and RULES[alert.rule].scope == "job"
        self._nodes = alert.evidence.get("nodes") or [alert.node]
        span_s = (self.until - self.since).total_seconds()
        most_ticks = min(_MOST_TICKS, _MOST_NODE_TICKS / len(self._nodes))
        self._wanted = next((one for one in RESOLUTIONS if span_s / (one.window_s or 1) <= most_ticks), HOURS)
        self._span, self.has_expired = Span(self.since, self.until, now), False
        self.step_s = self._step_s(self._wanted)
        self._charted = dict(_charted(alert)) if any(self._nodes) or self.is_of_job else {}
        self.views = [
            family.name + tier.view_suffix
            for family in self._charted
            for tier in self._span.tiers(self._wanted)
        ]

    def comparisons(self, connection: DuckDBPyConnection) -> Iterator[Comparison]:
        is_ours = f"node IN ({', '.join(literal(node or '') for node in self._nodes)})"
        kept = finest_kept(connection, self._charted, self._wanted, self._span, is_ours)
        if kept != self._wanted:
            self.since, self.step_s, self.has_expired = (
                window_start(self.since, kept),
                self._step_s(kept),
                True,
            )
        for family, wanted in self._charted.items():
            view = family.name + kept.view_suffix
            schema = connection.sql(f"FROM {view} LIMIT 0").to_arrow_table().schema
            numbers = {
                one.name for one in schema if pa.types.is_integer(one.type) or one.type == pa.float64()
            }
            if columns := [name for name in dict.fromkeys(wanted) if name in numbers][:_MOST_COLUMNS]:
                yield Comparison(family, columns, self._compare(connection, family, view, columns))

    def _step_s(self, resolution: Resolution) -> int:
        window_s = resolution.window_s or 1
        return window_s * math.ceil((self.until - self.since).total_seconds() / _STEPS / window_s)

    def _compare(
        self, connection: DuckDBPyConnection, family: Family, view: str, columns: Sequence[str]
    ) -> pa.Table:
        """Peers are summed up here, so a job of any size gives a few hundred rows."""

        def each(function: str) -> str:
            return ", ".join(f"{function}({name}) AS {name}" for name in map(identifier, columns))

        label = _LABELS.get(family, f"concat_ws(' ', {', '.join(['node', *family.device_keys])})")
        culprit, kin = _culprit(self._alert, family), self._kin(family)
        is_culprit = " AND ".join(f"{identifier(key)} = $culprit_{key}" for key in culprit)
        parameters = {f"culprit_{key}": value for key, value in culprit.items()}
        if self._alert.rule == "job_idle_gpus" and (idle := self._alert.evidence.get("gpus")):
            is_culprit, parameters = f"list_contains($idle, {label})", {"idle": idle}
        parameters |= {"since": self.since, "until": self.until, "nodes": self._nodes} | kin
        is_kin = "".join(f" AND {key} = ${key}" for key in kin)
        # A storage port is no peer of a compute port.
        fabric = "coalesce(fabric, transport)" if family is NIC else "NULL::VARCHAR"
        peers = (
            f"SELECT ts, {literal(name)}, max(step_s), {each(function)} FROM others GROUP BY ts"
            for name, function in [(LOWEST, "min"), (MEDIAN, "median"), (HIGHEST, "max")]
        )
        # Ticks that do not divide the step land in steps that are up to one of each apart.
        query = f"""
            WITH steps AS MATERIALIZED (
                SELECT to_timestamp(floor(epoch(ts) / {self.step_s}) * {self.step_s}) AS ts,
                    {label} AS device, max(tick_s) + {self.step_s} AS step_s, {each("avg")},
                    coalesce({is_culprit}, false) AS is_culprit, max({fabric}) AS fabric
                FROM {view}
                WHERE ts BETWEEN $since AND $until AND node IN (SELECT unnest($nodes::VARCHAR[])){is_kin}
                GROUP BY ALL
            ), others AS (
                FROM steps WHERE NOT is_culprit
                    AND coalesce(fabric = (SELECT mode(fabric) FROM steps WHERE is_culprit), true)
            )
            SELECT * EXCLUDE (is_culprit, fabric) FROM steps WHERE is_culprit
            UNION ALL {" UNION ALL ".join(peers)}"""
        with pruning_files(connection, self.since, self.until):
            return connection.sql(with_stretches(query), params=parameters).to_arrow_table()

    def _kin(self, family: Family) -> dict[str, Any]:
        """What the culprit and its peers have in common, beside their nodes."""
        if family is NIC:
            return {"kind": self._alert.evidence.get("kind", "rdma")}
        return {"job_id": self._alert.job_id} if self.is_of_job else {}


def _charted(alert: Alert) -> Iterator[tuple[Family, Sequence[str]]]:
    evidence = alert.evidence
    if alert.rule not in RULES:
        if evidence.get("view") in _FAMILIES:
            yield _FAMILIES[evidence["view"]], list(evidence.get("readings", ()))
        return
    if not RULES[alert.rule].view:
        return
    family, columns = _FAMILIES[RULES[alert.rule].view], list(RULES[alert.rule].columns)
    if grown := [f"{name}_total" for name in evidence.get("increases", ())]:
        columns = [*grown[: _MOST_COLUMNS - 1], *(name for name in columns if not name.endswith("_total"))]
    if family is GPU and _is_of_port(alert):
        yield NIC, ["tx_mbps", "rate_gbps", "symbol_errors_total"]
    elif alert.rule == "job_straggler":
        columns.append("temp_c")
    yield family, columns


def _is_of_port(alert: Alert) -> bool:
    return alert.rule in RULES and alert.evidence.get("port") is not None


def _culprit(alert: Alert, family: Family) -> dict[str, Any]:
    """The values that its rows have in the family's view. A node of None matches no row."""
    if family is GPU and _is_of_port(alert):
        return {"node": alert.node}
    keys = {key: alert.evidence[key] for key in family.device_keys if alert.evidence.get(key) is not None}
    name = "mount" if family is FILESYSTEM else "device"
    if alert.device and name in family.fields and "uuid" not in keys:  # A reboot may renumber the cards.
        keys.setdefault(name, alert.device)
    return {"node": alert.node} | keys
