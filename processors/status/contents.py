"""What the store's tables tell: silent nodes, lost samples, and their own size."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import chain

import duckdb
from natsort import natsorted

from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview.present import VIEWS, Present, present
from rackpulse.analysis.queries import select
from rackpulse.model.events import NAME_CLASH, TOO_MANY_DEVICES
from rackpulse.model.rows import Row
from rackpulse.presentation.formatting import age, clock_skew, counted, is_stale, listed, size
from rackpulse.processors.status.checkpoint_status import Marks
from rackpulse.processors.status.disks import file_sizes, free_space, set_aside
from rackpulse.processors.status.figures import (
    CLASHING,
    EARLIER,
    LOST,
    LOST_OF_NODE,
    MOST_LISTED,
    NODES,
    OVERFLOWING,
    RECENT,
    SILENT,
    SILENT_NODE,
    STORE_ASIDE,
    STORE_ASIDE_FILE,
    STORE_BYTES,
    STORE_FILES,
    STORE_FREE,
    UPGRADE,
    Figure,
    Measure,
    State,
    gravest,
    unknown,
)
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas import LOGS, RECEIPTS, SAMPLE_TABLES
from rackpulse.sinks.views.create import connect_views
from rackpulse.system.errors import RackpulseError, describe

_LEAST_FREE_BYTES = 1_000_000_000
_TIERS = ("raw", "minutes", "hours", "logs", "other")
_RAW_TABLES = {tables.raw.name for tables in SAMPLE_TABLES}
_IS_RECENT = "ts BETWEEN $since AND $until"
_EVENTS = f"""SELECT kind, node, bool_or({_IS_RECENT}) AS is_recent FROM events
    WHERE kind IN ('{NAME_CLASH}', '{TOO_MANY_DEVICES}') GROUP BY ALL"""
_GAPS = f"""SELECT node, coalesce(sum(samples) FILTER (since IS NULL), 0) AS earlier,
        coalesce(sum(samples) FILTER (since IS NOT NULL), 0) AS lost,
        coalesce(sum(samples) FILTER (since IS NOT NULL AND {_IS_RECENT}), 0) AS recent,
        max(ts) FILTER (since IS NOT NULL) AS last_at
    FROM gaps GROUP BY node ORDER BY recent DESC, last_at DESC, node"""


@contextmanager
def _opened(store: Store, *views: str) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with connect_views(store.folder, views, named_in="tick_s") as connection:
            yield connection
    except duckdb.Error as error:
        raise RackpulseError(f"cannot read the store in {store.folder}: {describe(error)}") from error


def node_figures(
    store: Store, marks: Marks, waits: Mapping[str, timedelta], now: datetime
) -> Iterator[Figure]:
    """`waits` has, for each node, how long its next sample may have been waiting in Kafka."""
    with _opened(store, "nodes", "events", *VIEWS) as connection:
        cluster = present(connection, list_nodes(connection), now)
        events = select(connection, _EVENTS, since=now - RECENT, until=now + RECENT)
    yield Figure(NODES, len(cluster.nodes))
    yield from _silence(cluster, waits, now)
    # A clash is told once, under the name that the second agent's samples get for as long as it lasts.
    sending = {node["node"] for node in cluster.nodes if not is_stale(node["seen_at"], node["tick_s"], now)}
    clashing = [
        one["node"]
        for one in events
        if one["kind"] == NAME_CLASH and (one["is_recent"] or one["node"] in sending)
    ]
    clashing += marks.nodes_in_two_partitions(now)
    yield _naming(CLASHING, clashing, "a second agent under one name", "Give each agent its own --node.")
    overflowing = [one["node"] for one in events if one["kind"] == TOO_MANY_DEVICES and one["is_recent"]]
    action = "Leave out the devices that come and go, with `exclude_devices`."
    yield _naming(OVERFLOWING, overflowing, "too many devices", action)


def _silence(cluster: Present, waits: Mapping[str, timedelta], now: datetime) -> Iterator[Figure]:
    def is_waiting(node: Row) -> bool:
        could_reach = node["seen_at"] + waits.get(node["node"], timedelta())
        return could_reach >= cluster.as_of or not is_stale(could_reach, node["tick_s"], cluster.as_of)

    # Kafka's offsets tell a backlog more surely than the times of arrival do.
    behind = [node for node in cluster.nodes if node["is_silent"] or node["is_delayed"]]
    silent = [node for node in behind if not is_waiting(node)]
    told = f"{len(silent):,} of {counted(len(cluster.nodes), 'node')} silent"
    waiting = len(behind) - len(silent)
    is_past = is_stale(cluster.as_of, max((node["tick_s"] for node in cluster.nodes), default=0), now)
    if is_past:
        told += f" as of the newest sample, {age(cluster.as_of, now)}"
    if waiting:
        told += f"; {counted(waiting, 'node')} not checked, because of a backlog"
    clocks = cluster.clocks
    skews = {node["node"]: skew for node in cluster.nodes if (skew := clocks.skew(node["node"]))}
    if skews:
        told += "; " + listed([f"{node} has its {clock_skew(skew)}" for node, skew in skews.items()], 3)
    if clocks.reader_behind:
        told += f"; this machine has its {clock_skew(-clocks.reader_behind)}"
    if silent:
        action = "See that the node is up and its clock is right, and run `rackpulse status` there."
        yield Figure(SILENT, len(silent), "bad", told, action)
    else:
        has_note = is_past or waiting or skews or clocks.reader_behind
        yield Figure(SILENT, 0, "note" if has_note else "ok", told)
    for node in silent[:MOST_LISTED]:
        seen = node["seen_at"]
        yield Figure(
            SILENT_NODE, seen.timestamp(), "bad", f"last seen {age(seen, now)}", subject=node["node"]
        )


def _naming(measure: Measure, nodes: list[str], trouble: str, action: str) -> Figure:
    if not nodes:
        return Figure(measure, 0)
    return Figure(measure, len(nodes), "bad", f"{trouble}: {listed(natsorted(nodes))}", action)


def gap_figures(store: Store, now: datetime) -> Iterator[Figure]:
    if not store.table_folder(RECEIPTS).exists():  # The view would be empty, whatever was lost.
        yield unknown(LOST, "the store's processors do not record gaps", UPGRADE)
        return
    with _opened(store, "gaps") as connection:
        nodes = select(connection, _GAPS, since=now - RECENT, until=now + RECENT)
    each = []
    for node in nodes:
        if node["lost"]:
            state: State = "bad" if node["recent"] else "note"
            told = f"{counted(node['lost'], 'sample')} lost, the last {age(node['last_at'], now)}"
            each.append(Figure(LOST_OF_NODE, node["lost"], state, told, subject=node["node"]))
    lost, recent, earlier = (sum(node[name] for node in nodes) for name in ("lost", "recent", "earlier"))
    if lost:
        told = f"{counted(lost, 'sample')} lost, {recent:,} in the last hour"
        action = "The view `gaps` lists them. Look for a full or damaged spool, or a topic that expired."
        yield Figure(LOST, lost, gravest(figure.state for figure in each), told, action)
    else:
        yield Figure(LOST, 0, "ok", "no samples lost")
    yield from each[:MOST_LISTED]
    told = f"{counted(earlier, 'sample')} from before the first that this store got" if earlier else ""
    yield Figure(EARLIER, earlier, "ok", told)


def size_figures(store: Store, now: datetime) -> Iterator[Figure]:
    tables = store.folder / "tables"
    sizes: dict[str, list[int]] = {tier: [] for tier in _TIERS}
    for folder in [*tables.iterdir(), store.checkpoints_folder, store.cluster_rules_folder]:
        sizes[_tier(folder.name)] += file_sizes(folder)
    for tier, files in sizes.items():
        told = f"{size(sum(files))} in {counted(len(files), 'file')}"
        yield Figure(STORE_BYTES, sum(files), "ok", told, subject=tier)
    yield from (Figure(STORE_FILES, len(files), subject=tier) for tier, files in sizes.items())
    # Compaction writes a file before the ones that it replaces go.
    least = max(_LEAST_FREE_BYTES, sum(map(sum, sizes.values())) // 10)
    action = "Make room, or lower `keep_raw_days` and `keep_minutes_days`."
    yield free_space(STORE_FREE, store.folder, least, action)
    aside = chain(
        store.checkpoints_folder.glob("*/*.damaged"),
        store.cluster_rules_folder.glob("*.damaged"),
        tables.glob("*/_torn/*"),
    )
    yield from set_aside(STORE_ASIDE, STORE_ASIDE_FILE, aside, now)


def _tier(folder_name: str) -> str:
    """As retention groups the tables."""
    if folder_name in _RAW_TABLES:
        return "raw"
    if folder_name == LOGS.name:
        return "logs"
    return {"_1m": "minutes", "_1h": "hours"}.get(folder_name[-3:], "other")
