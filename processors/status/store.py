"""The figures that need the store: silent nodes, lost samples, failing tasks and sizes."""

import re
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from natsort import natsorted

from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview.present import VIEWS, Cluster, present
from rackpulse.analysis.queries import select
from rackpulse.model.events import NAME_CLASH, TOO_MANY_DEVICES
from rackpulse.model.liveness import is_stale
from rackpulse.model.rows import Row
from rackpulse.model.timestamps import to_datetime
from rackpulse.presentation.formatting import age, clock_skew, counted, listed, size
from rackpulse.processors.failures import read_failures
from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.status import measures
from rackpulse.processors.status.disks import free_space, set_aside
from rackpulse.processors.status.figures import MAX_LISTED, RECENT, State, StatusFigure, gravest, or_unknown
from rackpulse.processors.status.flow import CheckpointStatus
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.location import read_location
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.damage import check_table
from rackpulse.sinks.tables.delta_log import LOG_FOLDER, TORN_FOLDER
from rackpulse.sinks.tables.maintenance.retention import TIERS
from rackpulse.sinks.tables.maintenance.retention_record import DEFAULT_DAYS, read_record
from rackpulse.sinks.tables.schemas.catalogue import RECEIPTS, TABLES
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import RackpulseError, repeated_after_damage

_MIN_FREE_BYTES = 1_000_000_000
_TIERS = ("raw", "minutes", "hours", "logs", "other")
_STATE_PREFIXES = ("checkpoints", "cluster-rules")
_SET_ASIDE = re.compile(rf"tables/\w+/{TORN_FOLDER}/[^/]+|.*\.damaged\Z")
_IS_RECENT = "ts BETWEEN $since AND $until"
_EVENTS = f"""SELECT kind, node, bool_or({_IS_RECENT}) AS is_recent FROM events
    WHERE kind IN ('{NAME_CLASH}', '{TOO_MANY_DEVICES}') GROUP BY ALL"""
_GAPS = f"""SELECT node, coalesce(sum(samples) FILTER (since IS NULL), 0) AS earlier,
        coalesce(sum(samples) FILTER (since IS NOT NULL), 0) AS lost,
        coalesce(sum(samples) FILTER (since IS NOT NULL AND {_IS_RECENT}), 0) AS recent,
        max(ts) FILTER (since IS NOT NULL) AS last_at
    FROM gaps GROUP BY node ORDER BY recent DESC, last_at DESC, node"""


def read_checkpoint_status(data: StoreAddress) -> CheckpointStatus:
    store = Store(data)
    store.identity()  # This refuses a store of a newer format.
    checkpoints = Checkpoints(store.storage)
    found, files = checkpoints.summaries(count=2), checkpoints.files()
    return CheckpointStatus(
        newest={partition: summaries[0] for partition, summaries in found.items() if summaries},
        previous={partition: summaries[1] for partition, summaries in found.items() if summaries[1:]},
        unreadable={key: files[key][0].modified_at for key in files if found.get(key) == []},
    )


def store_figures(
    data: StoreAddress, stored: CheckpointStatus, waits: Mapping[str, timedelta], now: datetime
) -> Iterator[StatusFigure]:
    """`waits` has, for each node, how long its next sample may have been waiting in Kafka."""
    store = Store(data)
    yield from or_unknown(measures.SILENT, _repeated(lambda: _node_figures(store, stored, waits, now)))
    yield from or_unknown(measures.LOST, _repeated(lambda: _gap_figures(store, now)))
    yield from or_unknown(measures.DAMAGED, _damage_figures(store))  # Those queries may have found some.
    yield from or_unknown(measures.FAILING, _task_figures(store.storage, now))
    yield from or_unknown(measures.STORE_BYTES, _size_figures(store, now))
    yield from or_unknown(measures.STANDBY, _store_notes(store.storage))


def _repeated(read: Callable[[], Iterator[StatusFigure]]) -> Iterator[StatusFigure]:
    """Read the figures again if a query meets a damaged file, which the views then leave out."""
    yield from repeated_after_damage(lambda: list(read()))()


def _damage_figures(store: Store) -> Iterator[StatusFigure]:
    with store.errors():
        damages = [damage for spec in TABLES for damage in check_table(store.storage, spec)]
    if not damages:
        yield StatusFigure(measures.DAMAGED, 0)
        return
    text, action = f"{counted(len(damages), 'file')} of rows cannot be read", "Restore them from a backup."
    yield StatusFigure(measures.DAMAGED, len(damages), "bad", text, action)
    for damage in damages[:MAX_LISTED]:
        yield StatusFigure(measures.DAMAGED_FILE, 1, "bad", damage.cause, subject=damage.address)


def _node_figures(
    store: Store, stored: CheckpointStatus, waits: Mapping[str, timedelta], now: datetime
) -> Iterator[StatusFigure]:
    with opened_views(store.data, ("nodes", "events", *VIEWS), named_in="tick_s") as connection:
        cluster = present(connection, list_nodes(connection), now)
        events = select(connection, _EVENTS, since=now - RECENT, until=now + RECENT)
    yield StatusFigure(measures.NODES, len(cluster.nodes))
    yield from _silent_figures(cluster, waits, now)
    # The event is stored once, under the second agent's alias. The clash lasts while that alias is sending.
    sending = {node["node"] for node in cluster.nodes if not is_stale(node["seen_at"], node["tick_s"], now)}
    clashes = [one for one in events if one["kind"] == NAME_CLASH]
    clashing = [one["node"] for one in clashes if one["is_recent"] or one["node"] in sending]
    clashing += stored.nodes_in_two_partitions(now)
    action = "Give each agent its own --node."
    yield _figure_of_nodes(measures.CLASHING, clashing, "a second agent under one name", action)
    overflowing = [one["node"] for one in events if one["kind"] == TOO_MANY_DEVICES and one["is_recent"]]
    action = "Leave out the devices that come and go, with `exclude_devices`."
    yield _figure_of_nodes(measures.OVERFLOWING, overflowing, "too many devices", action)


def _silent_figures(
    cluster: Cluster, waits: Mapping[str, timedelta], now: datetime
) -> Iterator[StatusFigure]:
    def is_waiting(node: Row) -> bool:
        could_reach = node["seen_at"] + waits.get(node["node"], timedelta())
        return could_reach >= cluster.as_of or not is_stale(could_reach, node["tick_s"], cluster.as_of)

    # Kafka's offsets show a backlog more reliably than the samples' times of arrival.
    behind = [node for node in cluster.nodes if node["is_silent"] or node["is_delayed"]]
    silent = [node for node in behind if not is_waiting(node)]
    text = f"{len(silent):,} of {counted(len(cluster.nodes), 'node')} silent"
    waiting = len(behind) - len(silent)
    is_past = is_stale(cluster.as_of, max((node["tick_s"] for node in cluster.nodes), default=0), now)
    if is_past:
        text += f" as of the newest sample, {age(cluster.as_of, now)}"
    if waiting:
        text += f"; {counted(waiting, 'node')} not checked, because of a backlog"
    clocks = cluster.clocks
    skews = {node["node"]: skew for node in cluster.nodes if (skew := clocks.skew(node["node"]))}
    if skews:
        text += "; " + listed([f"{node} has its {clock_skew(skew)}" for node, skew in skews.items()], 3)
    if clocks.reader_behind:
        text += f"; this machine has its {clock_skew(-clocks.reader_behind)}"
    if silent:
        action = "See that the node is up and its clock is right, and run `rackpulse status` there."
        yield StatusFigure(measures.SILENT, len(silent), "bad", text, action)
    else:
        has_note = is_past or waiting or skews or clocks.reader_behind
        yield StatusFigure(measures.SILENT, 0, "note" if has_note else "ok", text)
    for node in silent[:MAX_LISTED]:
        seen_s, text = node["seen_at"].timestamp(), f"last seen {age(node['seen_at'], now)}"
        yield StatusFigure(measures.SILENT_NODE, seen_s, "bad", text, subject=node["node"])


def _figure_of_nodes(measure: measures.Measure, nodes: list[str], trouble: str, action: str) -> StatusFigure:
    if not nodes:
        return StatusFigure(measure, 0)
    return StatusFigure(measure, len(nodes), "bad", f"{trouble}: {listed(natsorted(nodes))}", action)


def _gap_figures(store: Store, now: datetime) -> Iterator[StatusFigure]:
    if not store.storage.names(f"{RECEIPTS.key}/{LOG_FOLDER}"):  # The view would be empty even after a loss.
        raise RackpulseError("the store has no table of receipts, which a processor creates when it starts")
    with opened_views(store.data, ["gaps"]) as connection:
        nodes = select(connection, _GAPS, since=now - RECENT, until=now + RECENT)
    each = []
    for node in nodes:
        if node["lost"]:
            state: State = "bad" if node["recent"] else "note"
            text = f"{counted(node['lost'], 'sample')} lost, the last {age(node['last_at'], now)}"
            each.append(StatusFigure(measures.LOST_OF_NODE, node["lost"], state, text, subject=node["node"]))
    lost, recent, earlier = (sum(node[name] for node in nodes) for name in ("lost", "recent", "earlier"))
    if lost:
        text = f"{counted(lost, 'sample')} lost, {recent:,} in the last hour"
        action = "The view `gaps` lists them. Look for a full or damaged spool, or a topic that expired."
        yield StatusFigure(measures.LOST, lost, gravest(figure.state for figure in each), text, action)
    else:
        yield StatusFigure(measures.LOST, 0, "ok", "no samples lost")
    yield from each[:MAX_LISTED]
    text = f"{counted(earlier, 'sample')} from before the first that this store got" if earlier else ""
    yield StatusFigure(measures.EARLIER, earlier, "ok", text)


def _size_figures(store: Store, now: datetime) -> Iterator[StatusFigure]:
    stored = [one for prefix in ("tables", *_STATE_PREFIXES) for one in store.storage.list(prefix)]
    sizes: dict[str, list[int]] = {tier: [] for tier in _TIERS}
    for one in stored:
        sizes[_tier(one.key.split("/")[1])].append(one.size_bytes)
    for tier, files in sizes.items():
        text = f"{size(sum(files))} in {counted(len(files), 'file')}"
        yield StatusFigure(measures.STORE_BYTES, sum(files), "ok", text, subject=tier)
    yield from (StatusFigure(measures.STORE_FILES, len(files), subject=tier) for tier, files in sizes.items())
    if isinstance(store.data, Path):
        # Compaction needs room, since it writes a merged file before the old ones are deleted.
        min_bytes = max(_MIN_FREE_BYTES, sum(one.size_bytes for one in stored) // 10)
        action = "Make room, or lower `keep_raw_days` and `keep_minutes_days`."
        yield free_space(measures.STORE_FREE, store.data, min_bytes, action)
    aside = {
        store.storage.address(match[0]): one.modified_at
        for one in stored
        if (match := _SET_ASIDE.match(one.key))
    }
    yield from set_aside(measures.STORE_ASIDE, measures.STORE_ASIDE_FILE, aside, now)


def _tier(folder_name: str) -> str:
    """The retention tier that a folder's size is counted in."""
    if setting := TIERS.get(folder_name):
        return setting.removeprefix("keep_").removesuffix("_days")
    return "hours" if folder_name.endswith("_1h") else "other"


def _task_figures(storage: Storage, now: datetime) -> Iterator[StatusFigure]:
    """The rules and maintenance tasks that fail, as the processors have recorded them."""
    if not (failures := read_failures(storage)):
        yield StatusFigure(measures.FAILING, 0, "ok", "no rule or maintenance task fails")
        return
    action = "They are retried, and storing goes on. Restore a file that cannot be read, or fix the rule."
    text = f"{counted(len(failures), 'task')} failing"
    yield StatusFigure(measures.FAILING, len(failures), "bad", text, action)
    for failure in failures[:MAX_LISTED]:
        since = to_datetime(failure.since_us)
        text = f"{failure.error} (first {age(since, now)})"
        yield StatusFigure(measures.FAILING_TASK, since.timestamp(), "bad", text, subject=failure.task)


def _store_notes(storage: Storage) -> Iterator[StatusFigure]:
    """What needs the operator's decision: tiers without a retention, and a copy that stands by."""
    record, location = read_record(storage), read_location(storage)
    if record and (unknown := [tier for tier in DEFAULT_DAYS if tier not in record.days]):
        detail = f"the store has no record of {', '.join(unknown)}, so those rows never expire"
        defaults = ", ".join(f"`{tier} = {DEFAULT_DAYS[tier]}`" for tier in unknown)
        action = f"Start a processor with the days to keep. A new store has {defaults}."
        yield StatusFigure(measures.UNKNOWN_RETENTION, len(unknown), "note", detail, action)
    if location and location.is_standby:
        detail = "this is a copy of the store, and publishes no alerts"
        action = "To put it in service, stop the original and rename its folder, then restart this one."
        yield StatusFigure(measures.STANDBY, 1, "note", detail, action)
