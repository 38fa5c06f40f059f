"""The rules for RDMA ports and network interfaces."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from rackpulse.config.alerts import AlertThresholds, ExpectedHardware
from rackpulse.model.catalogue import NIC
from rackpulse.model.readings.base import Severity
from rackpulse.model.readings.nic import LINK_ERRORS, UP_STATES
from rackpulse.model.rows import Row
from rackpulse.model.rules import most_severe
from rackpulse.presentation.formatting import bit_rate, counted, listed, port_name
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.growth import Limit, growth_columns, judge_growth
from rackpulse.processors.rules.node.rule import NodeRule, RuleGroup, has_grown
from rackpulse.processors.rules.node.state import PortHistory

_UNKNOWN_STATES = (None, "unknown")
"""Loopbacks, tunnels and some drivers say `unknown` while they work."""
_DOWNS = ("link_downed", "link_down_events_phy")
_FLAP_WINDOW_S = 12 * 3600
CHECK_CABLE = "check the cable, the transceivers and the switch port."
_ERROR_ACTIONS = {
    "info": "Nothing now; watch the link.",
    "warning": "If it goes on, " + CHECK_CABLE,
    "critical": "Drain the node, then " + CHECK_CABLE,
}
_CONGESTION = ("port_xmit_discards", "local_ack_timeout_err")


@cache
def _limits(limits: AlertThresholds) -> dict[str, Limit]:
    """Counters of waits and of upstream errors are left out: they say nothing about this link."""
    symbols = Limit("critical", limits.symbol_errors_per_h, window_s=3600, below="info")
    packets = Limit("warning", limits.bad_packets_per_s * 60, below="info")
    return {
        "local_link_integrity_errors": Limit("critical"),
        "excessive_buffer_overrun_errors": Limit("critical"),
        **dict.fromkeys(["symbol_errors", "rx_pcs_symbol_err_phy"], symbols),
        "link_error_recovery": Limit("warning", limits.link_recoveries_per_min, below="info"),
        **dict.fromkeys(["port_rcv_errors", "rx_crc_errors_phy", "rx_errors", "tx_errors"], packets),
        "port_xmit_discards": Limit("warning", limits.discards_per_s * 60),
        "local_ack_timeout_err": Limit("warning", limits.ack_timeouts_per_s * 60),
    }


def _subject(row: Row) -> str:
    return f"{row['kind']} {row['device']} {row['port']}"


def _is_down(row: Row) -> bool:
    return row["state"] not in (*UP_STATES, *_UNKNOWN_STATES)


def _finding(
    context: NodeContext, row: Row, severity: Severity, what: str, action: str, **more: Any
) -> Finding:
    more["evidence"] = {"kind": row["kind"], "port": row["port"]} | more.get("evidence", {})
    return context.finding(severity, f"{port_name(row)}: {what}", action, device=row["device"], **more)


def _names(row: Row) -> tuple[str, str]:
    return row["device"], f"{row['device']}:{row['port']}"


def _expectation(context: NodeContext, row: Row) -> ExpectedHardware | None:
    entries = [
        entry
        for entry in context.expected()
        if any(fnmatchcase(name, pattern) for pattern in entry.ports for name in _names(row))
    ]
    return entries[-1] if entries else None


def _links(context: NodeContext, rows: Sequence[Row]) -> Iterator[tuple[Row, PortHistory]]:
    """The ports that have a cable of their own. Virtual interfaces come and go with their containers."""
    carried = {row["netdev"] for row in rows}
    for row in rows:
        is_physical = row["kind"] == "rdma" or (row["medium"] == "ethernet" and row["device"] not in carried)
        if is_physical or _expectation(context, row):
            port = PortHistory(row["kind"], row["device"], row["port"], context.ts_us)
            yield row, context.state.ports.setdefault(_subject(row), port)


def _down(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    verdicts: dict[str, Finding | None] = {}
    for row, port in _links(context, rows):
        is_up = row["state"] in UP_STATES
        port.was_up_since_boot = is_up or (port.was_up_since_boot and row["interval_us"] is not None)
        if row["state"] in _UNKNOWN_STATES:
            continue
        verdicts[_subject(row)] = None
        if (context.best(port.up, int(is_up)) or _expectation(context, row)) and not is_up:
            action = _ERROR_ACTIONS["critical"]
            if row["state"] in ("INIT", "ARMED"):
                action = "The link is up but not configured: check the subnet manager."
            states = ", ".join(filter(None, [row["state"], row["phys_state"]]))
            why = "it was up before" if port.up.value else "it is expected to be up"
            verdicts[_subject(row)] = _finding(
                context,
                row,
                "critical" if row["kind"] == "rdma" else "warning",
                f"down ({states}), and {why}",
                action,
                evidence={"state": row["state"], "phys_state": row["phys_state"]},
                hold_s=context.limits.port_down_s if port.was_up_since_boot else context.limits.boot_s,
            )
    return verdicts | _absent(context, rows)


def _absent(context: NodeContext, rows: Sequence[Row]) -> dict[str, Finding | None]:
    """Verdicts on adapters that have vanished, and on expected ones that were never seen."""
    is_blind = context.state.sources.get("rdma") in ("stalled", "failed", "off", "denied")
    if not rows or is_blind or context.state.origin == "imported":
        return {}
    present = set(map(_subject, rows))
    missed = _vanished(context, present)
    names = {name for row in [*rows, *missed.values()] for name in _names(row)}
    for pattern in (pattern for entry in context.expected() for pattern in entry.ports):
        if not any(fnmatchcase(name, pattern) for name in names):
            missed[pattern] = {"kind": None, "device": pattern, "port": None}
    ports = [port for subject, port in context.state.ports.items() if subject in present]
    has_settled = any(port.kind == "rdma" and port.was_up_since_boot for port in ports)
    is_booting = not has_settled or all(row["interval_us"] is None for row in rows if row["kind"] == "rdma")
    hold_s = context.limits.boot_s if is_booting else context.limits.port_down_s
    action = "Drain the node and reboot it; reseat the adapter if it stays away."
    return dict.fromkeys(sorted(context.state.episodes.open.get("port_down", {}).keys() - present)) | {
        subject: _finding(context, row, "critical", "the node has no such port", action, hold_s=hold_s)
        for subject, row in missed.items()
    }


def _vanished(context: NodeContext, present: set[str]) -> dict[str, Row]:
    """The RDMA ports that were up and are gone. If as many new ones have appeared, they were renamed."""
    ports, missed = context.state.ports, dict[str, Row]()
    gone = {subject: port for subject, port in ports.items() if subject not in present}
    arrivals_us = [port.first_seen_us for port in ports.values() if port.kind == "rdma"]
    for subject, port in gone.items():
        was_up = port.kind == "rdma" and context.best(port.up, 0)
        newcomers = sum(ts_us >= (port.up.below_since_us or 0) for ts_us in arrivals_us)
        if was_up and newcomers < sum(other.kind == "rdma" for other in gone.values()):
            missed[subject] = {"kind": port.kind, "device": port.device, "port": port.port}
        else:
            del ports[subject]
    return missed


def _flapping(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """A drop counts only once the link is back, so a port that stays down raises `port_down` alone."""
    verdicts: dict[str, Finding | None] = {}
    for row, port in _links(context, rows):
        subject, drops = _subject(row), max(row[f"{name}_growth"] or 0 for name in _DOWNS)
        drops = max(drops, (row["carrier_changes_growth"] or 0) // 2)
        if _is_down(row):
            port.is_out = port.was_up_since_boot
            continue
        if row["interval_us"] is None or not port.was_up_since_boot:
            drops, port.is_out = 0, False
        drops, port.is_out = max(drops, int(port.is_out)), False
        verdicts[subject] = None
        if drops:
            recent = round(context.tally(f"{subject} falls", drops, _FLAP_WINDOW_S))
            times = "once" if recent == 1 else counted(recent, "time")
            severity: Severity = "critical" if recent >= context.limits.port_flaps else "warning"
            outage = context.state.episodes.get("port_down", subject)
            if outage and outage.is_firing and severity == "warning":  # The port's return ends that outage.
                continue
            verdicts[subject] = _finding(
                context,
                row,
                severity,
                f"the link went down and came back {times} in 12 h",
                _ERROR_ACTIONS[severity],
                evidence={"falls": recent, "link_downed_total": row["link_downed_total"]},
                clear_s=context.limits.quiet_after_s,
            )
    return verdicts


def _degraded(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    verdicts: dict[str, Finding | None] = {}
    for row, port in _links(context, rows):
        # A down port's rate is a placeholder.
        if not (rate := row["rate_mbps"]) or row["state"] not in UP_STATES:
            continue
        usual, why = context.best(port.rate_mbps, rate), "it had"
        if (entry := _expectation(context, row)) and entry.rate_gbps:
            usual, why = round(entry.rate_gbps * 1000), "it should have"
        verdicts[_subject(row)] = None
        if rate < usual:
            verdicts[_subject(row)] = _finding(
                context,
                row,
                "warning",
                f"the link runs at {bit_rate(rate)}, and {why} {bit_rate(usual)}",
                "Drain the node, then reseat or replace the cable.",
                evidence={"rate_gbps": rate / 1000, "usual_rate_gbps": usual / 1000},
                hold_s=context.limits.narrow_link_s,
                gist=str(rate),
            )
    return verdicts


def _errors(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    def describe(row: Row, severity: Severity, words: str, evidence: dict[str, Any]) -> Finding:
        worst = context.state.episodes.get("port_errors", _subject(row))
        action = _ERROR_ACTIONS[most_severe(severity, worst.finding.severity) if worst else severity]
        if evidence["increases"].keys() <= set(_CONGESTION):
            action = "Look for congestion, or for a bad link elsewhere on its paths."
        return _finding(context, row, severity, words, action, evidence=evidence)

    verdicts: dict[str, Finding | None] = {}
    limits = _limits(context.limits)
    for row in rows:
        # A link that is down or training counts noise, and a bond repeats the errors of its ports.
        if not _is_down(row) and row["medium"] not in ("virtual", "loopback"):
            subject = _subject(row)
            verdicts |= judge_growth(context, "port_errors", subject, row, limits, partial(describe, row))
    return verdicts


def _saturated(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
    """A counter that was already full when first read is only `info`, though it hides new errors too."""
    verdicts: dict[str, Finding | None] = {}
    for row in rows:
        full = [name for name in (row["saturated"] or "").split(",") if name in LINK_ERRORS]
        verdicts[_subject(row)], port = None, context.state.ports.get(_subject(row))
        if full:
            # The store has no increase for the reading that fills a counter.
            is_new = port is not None and port.full is not None and not set(full) <= set(port.full)
            verdicts[_subject(row)] = _finding(
                context,
                row,
                "warning" if is_new else "info",
                f"{listed(full)} can count no higher, which hides new errors",
                "Reset the port's counters (perfquery -R), and see whether they grow again.",
                evidence={"saturated": full},
                gist=",".join(full),
            )
        if port:
            port.full = full
    return verdicts


_DROP_COUNTERS = (*_DOWNS, "carrier_changes")
_ERRORS = tuple(_limits(AlertThresholds()))
_LINK = ("medium", "netdev", "interval_us")
PORT_RULES = RuleGroup(
    NIC,
    [
        # This one runs first, since it needs the port's history from before this sample.
        NodeRule(
            "port_flapping",
            _flapping,
            [*_LINK, *growth_columns(_DROP_COUNTERS)],
            when=has_grown(*_DROP_COUNTERS),
            on_change=["state"],
        ),
        NodeRule("port_down", _down, [*_LINK, "phys_state"], on_change=["state"]),
        NodeRule("port_degraded", _degraded, _LINK, on_change=["state", "rate_mbps"]),
        NodeRule(
            "port_errors",
            _errors,
            [*_LINK, "state", "saturated", *growth_columns(_ERRORS)],
            when=has_grown(*_ERRORS),
        ),
        NodeRule("port_counter_saturated", _saturated, on_change=["saturated"]),
    ],
    identity=["kind", "device", "port"],
)
