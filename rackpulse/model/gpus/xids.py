"""What each of NVIDIA's Xid errors means.

The actions follow the immediate actions in NVIDIA's Xid catalogue, which ends at 172. For codes that it
leaves out, they are inferred from the code's name and use in the open driver (`nverror.h`).
"""

import re
from typing import Any, NamedTuple

from msgspec.structs import asdict

from rackpulse.model.events import Event
from rackpulse.model.gpus.amdgpu_faults import AMDGPU_FAULTS
from rackpulse.model.gpus.remedies import (
    CALL_VENDOR,
    CHECK_POWER,
    NOTHING,
    REBOOT,
    RESEAT,
    RESET,
    RESET_ALL,
    RESET_BUS,
    RESET_LATER,
    RESTART_APPLICATION,
    WATCH,
    recovery,
)
from rackpulse.model.readings.base import Severity
from rackpulse.model.rows import Row
from rackpulse.model.units import MICRO

APPLICATION_STOPPED, REMAP_PENDING, REMAP_FAILED, OFF_THE_BUS, RECOVERY_CHANGED = 43, 63, 64, 79, 154
SAME_XID_US = 30 * MICRO
"""The greatest time between two reports that count as the same Xid."""
XID_KINDS = ("xid", "sxid")
FAULT_KINDS = (*XID_KINDS, *AMDGPU_FAULTS)
"""The kinds of event that a GPU's driver reports."""


class Explanation(NamedTuple):
    meaning: str
    cause: str
    """The part that is usually at fault."""
    action: str
    severity: Severity
    """Critical if the GPU or the node is unfit for jobs until someone acts."""


_APPLICATION = {
    (13,): "A kernel raised an exception",
    (31,): "A kernel touched memory that it does not own",
    (8, 11, 25, 32, 69, 80): "Commands to the GPU stalled or were corrupt",
    (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136)): "A copy engine raised an exception",
    (60,): "The video processor raised an exception",
    (68, 83, 84, 88, 89, 96, 97, 98): "A video decoder raised an exception",
    (82, *range(99, 106)): "A JPEG decoder raised an exception",
    (86, 139): "An optical flow engine raised an exception",
}
_INFO = {
    (APPLICATION_STOPPED,): ("The driver stopped an application after its fault", "application", NOTHING),
    (108, 137): ("A forbidden access over NVLink", "application", NOTHING),
    (174,): ("The driver ended a process", "consequence", NOTHING),
    (45,): ("Cleanup after a kill or an earlier error", "consequence", "Act on the Xid before it, if any."),
    (RECOVERY_CHANGED,): ("The driver's recovery action has changed", "consequence", NOTHING),
    (14, 106, 107): ("A test message", "none", NOTHING),
    (162,): ("Power smoothing works again", "none", NOTHING),
    (37, 38): ("An error in the firmware, which went on", "firmware", WATCH),
    (44,): ("A fault while switching between applications", "driver", WATCH),
    (66, 67): ("The driver made a forbidden access", "driver", WATCH),
    (141,): ("An error on CUDA's fast path", "driver", WATCH),
    (93,): ("The GPU's InfoROM is written more often than planned", "firmware", WATCH),
    (121,): ("A corrected error on the link to the CPU", "link", WATCH),
    (152, 153): ("A fault or timeout in the deep learning accelerator", "gpu", WATCH),
    (157,): ("A faulty part of the GPU could not be taken out of use", "gpu", WATCH),
    (160,): ("A memory channel is marked for replacement", "memory", WATCH),
    (161,): ("A memory channel could not be replaced", "memory", WATCH),
    (163, 164, 165): ("Power smoothing is off, or wearing out", "gpu", WATCH),
}
_WARNING = {
    (REMAP_PENDING,): ("A memory row is marked for replacement", "memory", RESET_LATER),
    (92,): ("Corrected memory errors are frequent", "memory", WATCH),
    (94,): ("A memory error that hit one application", "memory", RESTART_APPLICATION),
    (168,): ("The GPU has less memory, after errors in its protected region", "memory", CALL_VENDOR),
    (47, 65, 73, 142): ("A video encoder raised an exception", "gpu", CALL_VENDOR),
    (61,): ("One of the GPU's controllers reached a breakpoint", "firmware", RESET_LATER),
    (122, 123, 124, 125): ("The GPU's flash memory or InfoROM failed", "firmware", CALL_VENDOR),
    (78,): ("A virtual GPU could not start", "driver", "Update the host's and the guest's drivers."),
    (159,): ("An error on the link to the CPU", "link", WATCH),
    (176,): ("Corrected PCIe errors are frequent", "link", RESEAT),
}
_CRITICAL = {
    (46, 62, 109, 158, 169): ("The GPU or one of its controllers stopped or timed out", "gpu", RESET),
    (48,): ("An uncorrectable double-bit memory error", "memory", RESET),
    (171,): ("An uncorrectable error in DRAM", "memory", RESET),
    (172,): ("An uncorrectable error in SRAM", "memory", RESET),
    (REMAP_FAILED,): ("A memory row could not be replaced", "memory", RESET),
    (95,): ("A memory error that may have hit every application", "memory", RESET),
    (140,): ("A memory error that the driver could not recover from", "memory", RESET),
    (175,): ("The memory subsystem failed", "memory", RESET),
    (54,): ("The GPU lacks auxiliary power", "cabling", CHECK_POWER),
    (OFF_THE_BUS,): ("The GPU has fallen off the bus", "gpu", REBOOT),
    (110,): ("A security fault in the GPU", "gpu", RESET),
    (151,): ("Confidential computing's keys could not be changed", "gpu", REBOOT),
    (143,): ("The GPU failed to start", "gpu", RESET),
    (156,): ("A part of the GPU was taken out of use", "gpu", RESET),
    (119,): ("The GPU's firmware did not answer", "firmware", RESET),
    (120,): ("The GPU's firmware failed", "firmware", RESET),
    (74,): ("An NVLink error", "link", RESET),
    (136,): ("A link failed to train", "link", RESET),
    (155,): ("An NVLink went down", "link", RESET),
    (166, 170): ("An error on an encrypted NVLink", "link", RESET),
    (167,): ("A fatal timeout on PCIe", "link", RESET),
    (173,): ("The link to the CPU failed", "link", REBOOT),
    (182,): ("A reset over PCIe failed", "link", RESET_BUS),
}
_TABLES: dict[Severity, dict[tuple[int, ...], tuple[str, str, str]]] = {
    "info": _INFO
    | {codes: (text, "application", RESTART_APPLICATION) for codes, text in _APPLICATION.items()},
    "warning": _WARNING,
    "critical": _CRITICAL,
}
_EXPLANATIONS = {
    code: Explanation(*fields, severity)
    for severity, table in _TABLES.items()
    for codes, fields in table.items()
    for code in codes
}
_UNKNOWN = Explanation(
    "Not known to this release", "unknown", "Look it up in NVIDIA's Xid catalogue.", "warning"
)
_NVLINK_5 = range(144, 151)
_NEW_RECOVERY = re.compile(r" to 0x[0-9a-f]+ \(([\w ]{1,40})\)")
_HARMLESS_CODES = tuple(code for code, one in _EXPLANATIONS.items() if one.severity == "info")
_HARMLESS_KINDS = tuple(kind for kind, (*_, severity) in AMDGPU_FAULTS.items() if severity == "info")
IS_HARMLESS_SQL = f"""if(kind != 'xid', kind IN {_HARMLESS_KINDS}, code IN {_HARMLESS_CODES}
    AND NOT (code = {RECOVERY_CHANGED} AND regexp_matches(message, ' to 0x0*[1-9a-f]')))"""
"""A condition on the view `events` that holds where `explain` gives the severity `info`."""


def explain(kind: str, code: int | None, message: str) -> Explanation | None:
    """The meaning of a driver's fault, and what to do about it. None for any other event."""
    if kind in AMDGPU_FAULTS:
        return Explanation(*AMDGPU_FAULTS[kind])
    if kind == "sxid":
        return _by_fatality("An NVSwitch error", message, RESET_ALL)
    if kind != "xid":
        return None
    if code in _NVLINK_5:
        return _by_fatality("An NVLink error", message, RESET)
    if code == RECOVERY_CHANGED and (new := _NEW_RECOVERY.search(message)) and (demand := recovery(new[1])):
        return Explanation(
            f"The driver asks for: {demand.asked}", "consequence", demand.remedy, demand.severity
        )
    return _EXPLANATIONS.get(code or 0, _UNKNOWN)


def event_name(event: Row) -> str:
    """Such as `Xid 48` or `amdgpu page fault`."""
    kind: str = event["kind"]
    if kind in XID_KINDS:
        return f"{'SXid' if kind == 'sxid' else 'Xid'} {event['code']}"
    return kind.replace("_", " ")


def explained(event: Row) -> dict[str, Any]:
    """An event's row with this release's explanation, in place of the one that was stored."""
    explanation = explain(event["kind"], event["code"], event["message"])
    return {"severity": None, **event, **(explanation._asdict() if explanation else {})}


def event_columns(event: Event) -> dict[str, Any]:
    return explained(asdict(event))


def _by_fatality(meaning: str, message: str, if_fatal: str) -> Explanation:
    if re.search(r"\bNon-?fatal\b", message):
        return Explanation(f"{meaning}, not fatal", "link", WATCH, "warning")
    if re.search(r"\bFatal\b", message):
        return Explanation(f"{meaning}, fatal", "link", if_fatal, "critical")
    return Explanation(meaning, "link", "See in the kernel log whether it was fatal.", "warning")
