"""What each of NVIDIA's Xid errors means."""

import re
from typing import Any, NamedTuple

from msgspec.structs import asdict

from rackpulse.model.events import Event
from rackpulse.model.readings.base import MICRO, Severity

APPLICATION_STOPPED, OFF_THE_BUS = 43, 79
SAME_XID_US = 30 * MICRO
"""How far apart two reports of one Xid may be dated."""
HARMLESS_CAUSES = ("application", "consequence")
"""An Xid of these does not itself point to the hardware."""
XID_KINDS = ("xid", "sxid")


class Explanation(NamedTuple):
    meaning: str
    cause: str
    """Whose fault it usually is."""
    action: str


_RESTART = "Restart the application."
_RESET = "Reset the GPU."
_NOTHING = "Nothing to do."
_BY_CODES = {
    (13,): ("A kernel raised an exception", "application", _RESTART),
    (31,): ("A kernel touched memory that it does not own", "application", _RESTART),
    (8, 11, 25, 32, 69, 80): ("Commands to the GPU stalled or were corrupt", "application", _RESTART),
    (43,): ("The driver stopped an application after its fault", "application", _NOTHING),
    (45,): ("Cleanup after a kill or an earlier error", "consequence", "Act on the Xid before it, if any."),
    (46, 62, 109, 158): ("The GPU or one of its controllers stopped or timed out", "gpu", _RESET),
    (48,): ("An uncorrectable double-bit memory error", "memory", "Drain the node and reset the GPU."),
    (171, 172): ("Where a double-bit memory error was", "memory", "Drain the node and reset the GPU."),
    (54,): ("The card lacks auxiliary power", "cabling", "Inspect its power cables."),
    (63,): ("A memory row is marked for replacement", "memory", "Nothing now; the next reset replaces it."),
    (64,): ("A memory row could not be replaced", "memory", "Reset the GPU, then call the vendor."),
    (74,): ("An NVLink error", "link", "Reset the GPU; call the vendor if it returns."),
    (OFF_THE_BUS,): ("The GPU has fallen off the bus", "gpu", "Reboot the node, then call the vendor."),
    (92,): ("Corrected memory errors are frequent", "memory", "Nothing now; watch the card."),
    (94,): ("A memory error that hit one application", "memory", _RESTART),
    (95,): ("A memory error that may have hit every application", "memory", _RESET),
    (140,): ("A memory error that the driver could not recover from", "memory", _RESET),
    (110,): ("A security fault in the GPU", "gpu", _RESET),
    (136,): ("A link failed to train", "gpu", _RESET),
    (143,): ("The GPU failed to start", "gpu", _RESET),
    (155,): ("An NVLink went down", "link", _RESET),
    (156,): ("A part of the GPU was taken out of use", "gpu", _RESET),
    (119,): ("The GPU's firmware did not answer", "firmware", _RESET),
    (120,): ("The GPU's firmware failed", "firmware", _RESET),
    (121,): ("A corrected error on the link to the CPU", "link", _NOTHING),
    (137,): ("A forbidden access over NVLink", "application", _NOTHING),
    (154,): (
        "The driver asks for a recovery action",
        "consequence",
        "Do what the card's recovery_action says.",
    ),
}
_EXPLANATIONS = {code: Explanation(*fields) for codes, fields in _BY_CODES.items() for code in codes}
_NVLINK_5 = range(144, 151)
_CONTAINED, _CORRECTED_LINK_ERROR = (63, 92, 94), 121


def explain(event: Event) -> Explanation | None:
    """None for an event that is no Xid."""
    if event.kind == "sxid":
        return _by_severity("An NVSwitch error", event.message, "Drain the node and reset all its GPUs.")
    if event.kind != "xid":
        return None
    if event.code in _NVLINK_5:
        return _by_severity("An NVLink error", event.message, _RESET)
    unknown = Explanation("Not known to this release", "unknown", "Look it up in NVIDIA's Xid catalogue.")
    return _EXPLANATIONS.get(event.code or 0, unknown)


def severity_of(kind: str, code: int | None, cause: str | None, message: str) -> Severity:
    """Critical if the card or the node is unfit for jobs until someone acts."""
    if kind == "sxid" or code in _NVLINK_5:
        return "critical" if re.search(r"\bFatal\b", message) else "warning"
    if cause in HARMLESS_CAUSES or code == _CORRECTED_LINK_ERROR:
        return "info"
    return "warning" if code in _CONTAINED or code not in _EXPLANATIONS else "critical"


def event_columns(event: Event) -> dict[str, Any]:
    """The event's fields, with its explanation's where it has one."""
    explanation = explain(event)
    return asdict(event) | (explanation._asdict() if explanation else {})


def _by_severity(meaning: str, message: str, if_fatal: str) -> Explanation:
    if re.search(r"\bNon-?fatal\b", message):
        return Explanation(f"{meaning}, not fatal", "link", "Nothing now; watch the link.")
    if re.search(r"\bFatal\b", message):
        return Explanation(f"{meaning}, fatal", "link", if_fatal)
    return Explanation(meaning, "link", "See in the kernel log whether it was fatal.")
