"""The rule that fires when a device's error counter grows.

It follows the samples' own time, so a replay gives the same alerts with the same ids.
"""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import reduce
from typing import Any, NamedTuple, get_args

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from rackpulse.model import Alert
from rackpulse.model.catalogue import GPU, Family
from rackpulse.model.messages import Severity
from rackpulse.model.metrics import INT64_MAX
from rackpulse.system.logs import printable

RULE = "error_counter_grew"
QUIET_BEFORE_RESOLVED = timedelta(minutes=10)
_SEVERITIES = get_args(Severity)


class _Advice(NamedTuple):
    severity: Severity
    action: str


_BAD_LINK = _Advice("critical", "Drain the node, then check the cable, the transceivers and the switch port.")
_NOISY_LINK = _Advice("warning", "If it keeps growing, reseat or replace the cable.")
# Discards, waits and carrier changes come with congestion or with containers, so they are not here.
WATCHED = {
    "ecc_uncorrected": _Advice("critical", "Drain the node and reset the GPU."),
    "pcie_replays": _Advice("info", "A few are normal. If it keeps growing, reseat the card."),
    "link_downed": _BAD_LINK,
    "local_link_integrity_errors": _BAD_LINK,
    "excessive_buffer_overrun_errors": _BAD_LINK,
    "symbol_errors": _NOISY_LINK,
    "link_error_recovery": _NOISY_LINK,
    "port_rcv_errors": _NOISY_LINK,
    "link_down_events_phy": _BAD_LINK,
    "rx_pcs_symbol_err_phy": _NOISY_LINK,
    "rx_crc_errors_phy": _NOISY_LINK,
    "rx_errors": _NOISY_LINK,
    "tx_errors": _NOISY_LINK,
}


class Episode(msgspec.Struct):
    """A device's run of errors. Its alert is revised when another counter joins in, and when it ends."""

    alert: Alert
    increases: dict[str, int]
    last_growth_at: datetime


def check_errors(family: Family, rows: pa.Table, episodes: dict[str, Episode]) -> Iterator[tuple[int, Alert]]:
    """Each new revision with the offset that caused it. `episodes` holds the open ones, by series."""
    counters = [name for name in WATCHED if name in family.metrics]
    if not counters:
        return
    grew = reduce(pc.or_kleene, (pc.greater(rows[f"{name}_growth"], 0) for name in counters))
    troubled = pa.array([*episodes, *pc.unique(rows["series"].filter(grew)).to_pylist()], pa.string())
    if not len(troubled):
        return
    columns = ["offset", "ts", "series", "node", "origin", *{"device", *family.device_keys}]
    columns += family.fields.keys() & {"saturated"}
    columns += [f"{name}_{figure}" for name in counters for figure in ("growth", "total")]
    for row in rows.select(columns).filter(pc.is_in(rows["series"], troubled)).to_pylist():
        if row["origin"] == "imported":  # An episode in a file from the past would never end.
            continue
        growth = {name: row[f"{name}_growth"] for name in counters if row[f"{name}_growth"]}
        episode = episodes.get(row["series"])
        if growth:
            episode = episodes[row["series"]] = episode or _begin(row)
            if _add_growth(episode, growth, row["ts"]):
                yield row["offset"], _revise(episode, family, row)
        elif episode and row["ts"] < episode.last_growth_at:
            episode.last_growth_at = row["ts"]  # The node's clock was stepped back.
        elif episode and _is_over(episode, row):
            del episodes[row["series"]]
            episode.alert = replace(episode.alert, state="resolved", resolved_at=row["ts"])
            yield row["offset"], _revise(episode, family, row)


def _begin(row: dict[str, Any]) -> Episode:
    subject = f"{RULE}\x1f{row['series']}\x1f{row['ts'].isoformat()}"
    alert = Alert(
        id=hashlib.sha256(subject.encode()).hexdigest()[:20],
        revision=0,
        rule=RULE,
        severity="info",
        state="firing",
        node=row["node"],
        device=row["device"],
        job_id=None,
        started_at=row["ts"],
        resolved_at=None,
        summary="",
        action="",
        evidence={},
        origin=row["origin"],
        updated_at=row["ts"],
    )
    return Episode(alert, {}, row["ts"])


def _add_growth(episode: Episode, growth: dict[str, int], ts: datetime) -> bool:
    """Say whether a counter has joined the episode."""
    joined = not growth.keys() <= episode.increases.keys()
    for name, amount in growth.items():
        episode.increases[name] = min(episode.increases.get(name, 0) + amount, INT64_MAX)
    episode.last_growth_at = ts
    return joined


def _is_over(episode: Episode, row: dict[str, Any]) -> bool:
    # A counter that cannot be read has not been seen to rest.
    is_read = all(row[f"{name}_total"] is not None for name in episode.increases)
    return is_read and bool(row["ts"] - episode.last_growth_at >= QUIET_BEFORE_RESOLVED)


def _revise(episode: Episode, family: Family, row: dict[str, Any]) -> Alert:
    advice = max(
        (WATCHED[name] for name in episode.increases), key=lambda one: _SEVERITIES.index(one.severity)
    )
    device = f"GPU {row['device']}" if family is GPU else row["device"]
    port = f" port {row['port']}" if row.get("port") is not None else ""
    saturated = row.get("saturated", "").split(",")
    growth = ", ".join(
        f"{name} grew by {'at least ' if name in saturated else ''}{amount}"
        for name, amount in episode.increases.items()
    )
    episode.alert = replace(
        episode.alert,
        revision=episode.alert.revision + 1,
        severity=advice.severity,
        action=advice.action,
        summary=printable(f"{row['node']} {device}{port}: {growth}"),
        evidence={key: row[key] for key in family.device_keys if key != "device"}
        | {
            "increases": dict(episode.increases),
            "totals": {name: row[f"{name}_total"] for name in episode.increases},
        },
    )
    return episode.alert
