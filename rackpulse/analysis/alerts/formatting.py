"""Formats an alert's name, state, times and evidence, for both the terminal and the pages."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from rackpulse.model import Alert
from rackpulse.model.catalogue import GPU
from rackpulse.model.hostlists import fold
from rackpulse.model.metrics import Flags
from rackpulse.model.rules import RULES
from rackpulse.presentation.formatting import amount, duration, size
from rackpulse.presentation.periods import format_time

_SHORT_ID_CHARACTERS = 8
_LEFT_OUT = ("closed", "from_nvml")
"""`closed` is shown with the alert's other facts, and `from_nvml` is internal to its rule."""
_UNITS = {"pct": "%", "c": " °C", "w": " W", "mhz": " MHz", "gbps": " Gb/s", "mbps": " Mb/s", "s": " s"}
_WORDS = {word.lower(): word for word in ("GPU", "GPUs", "UUID", "UUIDs", "PCI", "PCIe", "NVLink", "NVLinks")}
_WORDS |= {word.lower(): word for word in ("SM", "ECC", "CRC", "PID", "ACK", "MIG", "XGMI")}
_WORDS |= {"mem": "memory", "temp": "temperature", "temps": "temperatures", "util": "busy", "peers": "peers'"}
_WORDS |= {"phys": "physical", "rcv": "receive", "xmit": "send", "err": "errors"}
_TITLES = {
    "ahead": "Ahead by",
    "counts": "Times logged",
    "differs": "What differs",
    "excuse": "What speaks against a hang",
    "falls": "Times down",
    "held_back_bits": "Held back by",
    "job_slowed": "Job slower by",
    "pcie_width": "PCIe lanes",
    "pcie_width_top": "PCIe lanes at most",
    "places": "Devices",
}
_HELD_BACK = GPU.of_kind(Flags)["held_back_bits"]


def rule_title(rule: str) -> str:
    """Return a built-in rule's title, or a custom rule's name."""
    return RULES[rule].title if rule in RULES else rule


def short_id(alert: Alert) -> str:
    return alert.id[:_SHORT_ID_CHARACTERS]


def sentence(text: str) -> str:
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def lasted(alert: Alert, now: datetime) -> str:
    return duration((alert.resolved_at or max(now, alert.started_at)) - alert.started_at)


def period_text(alert: Alert) -> str:
    if alert.resolved_at is None:
        return f"Firing since {format_time(alert.started_at)}"
    return f"From {format_time(alert.started_at)}, resolved after {lasted(alert, alert.resolved_at)}"


def state_text(alert: Alert) -> str:
    notes = ["silenced"] * alert.silenced + ["acknowledged"] * bool(alert.acked_by)
    return f"{alert.state} ({', '.join(notes)})" if notes else alert.state


def responses(alert: Alert) -> dict[str, str]:
    """Say who has silenced or acknowledged the alert, and why. Each text continues its key as a sentence."""
    found = {}
    if alert.silenced_by:
        until = f"until {format_time(alert.silenced_until)}" if alert.silenced_until else "with no end"
        found["Silenced"] = f"by {alert.silenced_by}, {until}: {alert.silence_reason}"
    if alert.acked_by and alert.acked_at:
        found["Acknowledged"] = f"by {alert.acked_by}, at {format_time(alert.acked_at)}: {alert.ack_reason}"
    return {title: text.removesuffix(": ") for title, text in found.items()}


def with_responses(text: str, alert: Alert) -> str:
    """Append the alert's silence and acknowledgement, as sentences."""
    responded = [f"{title} {rest}" for title, rest in responses(alert).items()]
    return " ".join(map(sentence, [text, *responded])) if responded else text


def evidence_lines(evidence: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield a title and a formatted value for each item of evidence."""
    for name, value in evidence.items():
        if name in _LEFT_OUT:
            continue
        stem, _, suffix = name.rpartition("_")
        has_unit = bool(stem) and suffix in (*_UNITS, "bytes", "at") and not stem.endswith("_per")
        title = _evidence_title(stem if has_unit else name)
        if isinstance(value, dict) and value:
            yield from ((f"{title}: {inner}", text) for inner, text in evidence_lines(value))
        elif name == "nodes" and isinstance(value, list):
            yield title, fold(map(str, value))
        elif name == "held_back_bits" and isinstance(value, int):
            yield title, _HELD_BACK.in_words(value) or "nothing"
        else:
            yield title, _evidence_text(value, suffix if has_unit else "")


def _evidence_title(name: str) -> str:
    if name in _TITLES or not re.fullmatch(r"[a-z][a-z0-9_]*", name):  # Such a name is data, like a job id.
        return _TITLES.get(name, name)
    title = " ".join(_WORDS.get(word, word) for word in name.split("_"))
    return title[0].upper() + title[1:]


def _evidence_text(value: object, suffix: str) -> str:
    match value:
        case None:
            return "unknown"
        case bool():
            return "yes" if value else "no"
        case int() | float() if suffix == "bytes":
            return size(value)
        case int() | float():
            return (amount(value) if isinstance(value, float) else str(value)) + _UNITS.get(suffix, "")
        case list():
            return ", ".join(_evidence_text(one, suffix) for one in value) or "none"
        case dict():
            return f"({', '.join(f'{title}: {text}' for title, text in evidence_lines(value))})"
        case str() if suffix == "at":
            with suppress(ValueError):
                return format_time(datetime.fromisoformat(value))
    return str(value)
