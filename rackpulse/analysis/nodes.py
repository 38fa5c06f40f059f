"""Lists the nodes, and reads the last known state of one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain
from operator import itemgetter
from typing import Any

from duckdb import DuckDBPyConnection
from natsort import natsorted

from rackpulse.analysis.alerts.search import RECENT, alerts_by_node, by_urgency, firing_alerts, select_alerts
from rackpulse.analysis.queries import select, select_between
from rackpulse.model import Alert
from rackpulse.model.catalogue import (
    CPU,
    FILESYSTEM,
    GPU,
    INFERENCE,
    JOB_USAGE,
    MIG,
    NIC,
    PROCESS,
    SENSOR,
    SOURCE,
    Family,
)
from rackpulse.model.disks import full_pct
from rackpulse.model.gpus.remedies import REMEDIES, strongest
from rackpulse.model.gpus.xids import IS_HARMLESS_SQL, explained
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import gpu_faults

GROWTH_WITHIN = timedelta(minutes=15)
_LOOK_BACK = timedelta(days=1)
"""A source is not shown if it stopped more than this long before its node's last sample."""
_ONE_FAULT_WITHIN = timedelta(minutes=20)
_FAMILIES = (CPU, GPU, NIC, JOB_USAGE, MIG, FILESYSTEM, SENSOR, PROCESS, INFERENCE, SOURCE)
# A job, process or MIG instance that the last sample omits has ended. An omitted device is only missing.
_TRANSIENT = (MIG, PROCESS, JOB_USAGE)
_INVENTORY_VIEWS = ("node_inventory", "gpu_inventory", "adapter_inventory", "topology")
SNAPSHOT_VIEWS = (
    "alerts",
    "events",
    "_ticks",
    *_INVENTORY_VIEWS,
    *(f"_distinct_{one.name}" for one in _FAMILIES),
)
_LAST_TICKS = """SELECT family, max(ts) AS ts FROM _ticks
    WHERE node = $node AND ts BETWEEN $since AND $until GROUP BY family"""
# Harmless events have their own limit, so that a storm of them cannot hide the fault that caused it.
_EVENTS = f"""
    WITH latest AS (
        SELECT *, count(*) OVER same AS count,
            kind = 'device_added' OR {IS_HARMLESS_SQL} AS is_harmless
        FROM events WHERE node = $node
        WINDOW same AS (PARTITION BY device, kind, code, ts::DATE)
        QUALIFY row_number() OVER (same ORDER BY ts DESC) = 1
    )
    SELECT *, count(*) OVER () AS rows_in_all FROM latest
    QUALIFY row_number() OVER (PARTITION BY is_harmless ORDER BY ts DESC) <= if(is_harmless, 4, 12)
    ORDER BY ts DESC"""


def list_nodes(connection: DuckDBPyConnection) -> list[Row]:
    """Return the `nodes` view in natural order (n2 before n10), adding each node's firing `alerts`."""
    firing = alerts_by_node(firing_alerts(connection))
    nodes = ({**row, "alerts": firing[row["node"]]} for row in select(connection, "FROM nodes"))
    return natsorted(nodes, key=lambda row: row["node"])


@dataclass(frozen=True)
class NodeSnapshot:
    now: datetime
    node_now: datetime
    """`now` by the node's own clock, which its rows are dated by."""
    as_of: datetime
    """The time that rows' ages are measured from: `node_now`, or a delayed or imported node's last sample."""
    latest: dict[Family, list[Row]]
    """Each device's last row, in natural order. An error counter holds its growth within `GROWTH_WITHIN`."""
    host: Row | None
    gpus: list[Row]
    adapters: list[Row]
    links: list[Row]
    alerts: list[Alert]
    """The firing alerts, the most severe first, followed by the recently resolved ones."""
    events: list[Row]
    """The latest event for each day, device and code, with a `count` of that day's repeats."""

    def is_stale(self, row: Row) -> bool:
        return is_stale(row["ts"], row["tick_s"], self.as_of)

    @property
    def tick_s(self) -> float:
        return max((row["tick_s"] for family in (CPU, GPU, NIC) for row in self.latest[family]), default=0)

    @property
    def ports(self) -> list[Row]:
        return [port for port in self.latest[NIC] if port["kind"] == "rdma"]

    @property
    def inlet(self) -> Row | None:
        """The inlet sensor's latest row. Of several inlets, it is the warmest."""
        inlets = [row for row in self.latest[SENSOR] if row["role"] == "inlet" and row["temp_c"] is not None]
        return max(inlets, key=lambda row: (row["ts"], row["temp_c"]), default=None)

    @property
    def fullest_filesystem(self) -> Row | None:
        sized = [row for row in self.latest[FILESYSTEM] if row["total_bytes"]]
        return max(sized, key=lambda row: (not row["read_only"], full_pct(row) or 0), default=None)

    @property
    def free_gpus(self) -> int | None:
        """The number of healthy GPUs that no process uses. None if that is unknown for any of them."""
        working = [gpu for gpu in self.latest[GPU] if not gpu_faults(gpu, self.latest[GPU])]
        if not self.latest[GPU] or self.as_of != self.node_now:
            return None
        if any(gpu["processes"] is None or self.is_stale(gpu) for gpu in working):
            return None
        return sum(gpu["processes"] == 0 for gpu in working)


def node_snapshot(
    connection: DuckDBPyConnection,
    node: str,
    last_seen: datetime,
    now: datetime,
    ahead: timedelta = timedelta(),
    is_late: bool = False,
) -> NodeSnapshot:
    """Read a node's last known state. `ahead` is how far its clock is ahead of `now`.

    Set `is_late` if its samples are old because they were stored late, and not because it fell silent.
    """

    def of_node(view: str) -> list[Row]:
        return select(connection, f"FROM {view} WHERE node = $node", node=node)

    host, gpus, adapters, links = map(of_node, _INVENTORY_VIEWS)
    ticks = select_between(connection, _LAST_TICKS, last_seen - _LOOK_BACK, last_seen, node=node)
    last = {row["family"]: row["ts"] for row in ticks}
    latest = {
        family: _latest(connection, family, node, last[family.name]) if family.name in last else []
        for family in _FAMILIES
    }
    partitioned = {gpu["uuid"] for gpu in latest[GPU] if gpu["mig_instances"]}
    latest[MIG] = [instance for instance in latest[MIG] if instance["uuid"] in partitioned]
    latest[GPU] = [gpu for gpu in latest[GPU] if not _was_replaced(gpu, latest[GPU])]
    if any(cpu["jobs"] == 0 for cpu in latest[CPU]):
        latest[JOB_USAGE] = []
    is_recent = "coalesce(node = $node, true) AND coalesce(resolved_at >= $since, true)"
    recent = select_alerts(connection, is_recent, node=node, since=now - RECENT)
    alerts = by_urgency(alert for alert in recent if node in alert.nodes)
    events = _one_action_per_fault(map(explained, select(connection, _EVENTS, node=node)), alerts)
    as_of = last_seen if is_late else now + ahead
    return NodeSnapshot(
        now, now + ahead, as_of, latest, next(iter(host), None), gpus, adapters, links, alerts, events
    )


def _one_action_per_fault(events: Iterable[Row], alerts: Sequence[Alert]) -> list[Row]:
    """Among a GPU's Xids that came together, keep only the strongest action. `events` are newest first.

    If a firing alert already gives an action for that GPU, none of its Xids keeps one.
    """
    rows = list(map(dict, events))
    advised = {one.device for one in alerts if one.state == "firing" and one.action in REMEDIES}
    faults: dict[object, list[list[dict[str, Any]]]] = defaultdict(list)
    for row in (row for row in rows if row["severity"]):
        of_gpu = faults[row["device"], row["uuid"]]
        if not of_gpu or of_gpu[-1][-1]["ts"] - row["ts"] > _ONE_FAULT_WITHIN:
            of_gpu.append([])
        of_gpu[-1].append(row)
    for fault in chain.from_iterable(faults.values()):
        remedy = strongest(row["action"] for row in fault)
        kept = next((row for row in fault if row["action"] == remedy and row["device"] not in advised), None)
        for row in fault:
            if remedy and row is not kept and (row["action"] in REMEDIES or row["severity"] == "info"):
                row["action"] = None
    return [*rows]


def _was_replaced(gpu: Row, gpus: list[Row]) -> bool:
    return any(other["device"] == gpu["device"] and other["ts"] > gpu["ts"] for other in gpus)


def _latest(connection: DuckDBPyConnection, family: Family, node: str, last: datetime) -> list[Row]:
    """Return each device's last row. Whole rows are costly, so their times are looked up first."""
    rows = f"FROM _distinct_{family.name} WHERE node = $node AND ts BETWEEN $since AND $until"
    keys = ["node", *family.device_keys]
    growth = "".join(f", TRY_CAST(sum({name}) AS BIGINT) AS {name}" for name in family.error_counters)
    since = last - (timedelta() if family in _TRANSIENT else GROWTH_WITHIN)
    query = f"SELECT {', '.join(keys)}, max(ts) AS ts {growth} {rows} GROUP BY ALL"
    devices = select_between(connection, query, since, last, node=node)
    times = sorted({device["ts"] for device in devices})
    query = f"{rows} AND list_contains($times, ts)"
    whole = select_between(connection, query, times[0], last, node=node, times=times)
    identity = itemgetter("ts", *keys)
    by_identity = {identity(row): row for row in whole}
    found: list[Row] = [{**by_identity[identity(device)], **device} for device in devices]
    return natsorted(found, key=lambda row: [str(row.get(key)) for key in ("device", *family.device_keys)])


def log_names(connection: DuckDBPyConnection, node: str) -> list[str]:
    """Return the names of the node's logs, with the agent's own log first."""
    rows = select(
        connection, "SELECT DISTINCT log FROM logs WHERE node = $node AND log != 'agent'", node=node
    )
    return ["agent", *natsorted(row["log"] for row in rows)]


def last_lines(connection: DuckDBPyConnection, node: str, log: str, count: int) -> list[Row]:
    query = "FROM logs WHERE node = $node AND log = $log ORDER BY ts DESC LIMIT $count"
    return select(connection, query, node=node, log=log, count=count)[::-1]
