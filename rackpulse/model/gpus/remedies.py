"""The remedies for a faulty GPU. One fault can have many symptoms, so only the strongest is advised."""

from collections.abc import Iterable
from typing import NamedTuple

from rackpulse.model.readings.base import Severity

NOTHING = "Nothing to do."
WATCH = "Nothing now; call the vendor if it keeps coming back."
RESTART_APPLICATION = "Restart the application."
CHECK_COOLING = "Check the card's fans, heat sink and air or water flow."
CALL_VENDOR = "Call the vendor."
RESET_LATER = "Reset the GPU when its job ends."
END_PEER_TRAFFIC = "End the jobs that use this GPU together with others; the driver then names the next step."
RECOVER_IMEX = "Drain the node and recover its IMEX domain."
RESET = "Drain the node and reset the GPU; call the vendor if the fault returns."
RESET_BUS = "Drain the node and reset the GPU's PCIe bus; call the vendor if the fault returns."
RESET_ALL = "Drain the node and reset all its GPUs; call the vendor if the fault returns."
REBOOT = "Drain the node and reboot it; call the vendor if the fault returns."
RESEAT = "Drain the node, then reseat the card and its riser."
CHECK_POWER = "Drain the node, then check the card's power cables."
REPLACE = "Drain the node and have the card replaced."
REMEDIES = (
    *(NOTHING, WATCH, RESTART_APPLICATION, CALL_VENDOR, RESET_LATER, END_PEER_TRAFFIC, RECOVER_IMEX),
    *(RESET, RESET_BUS, RESET_ALL, REBOOT, RESEAT, CHECK_POWER, REPLACE),
)
"""From mildest to strongest. Hardware work includes a reboot, and a reboot includes a reset."""

RECOVERY_ACTIONS = (
    *("none", "reset", "reboot", "drain peer traffic", "drain and reset"),
    *("recover imex domain", "bus reset", "system reboot"),
)
"""The values of the column `recovery_action`, indexed by NVML's number for the action."""


class Recovery(NamedTuple):
    asked: str
    severity: Severity
    remedy: str


# NVML, nvidia-smi and the kernel log word an action differently. The first word that matches wins.
_RECOVERY_BY_WORD: dict[str, tuple[Severity, str]] = {
    "reboot": ("critical", REBOOT),
    "bus": ("critical", RESET_BUS),
    "reset": ("critical", RESET),
    "imex": ("critical", RECOVER_IMEX),
    "drain": ("warning", END_PEER_TRAFFIC),
}
_BY_NUMBER = {f"action {number}": name for number, name in enumerate(RECOVERY_ACTIONS)}
"""An agent that does not know an action's name sends `action NUMBER`."""


def recovery(action: str | None) -> Recovery | None:
    """The severity and remedy of the driver's recovery action, or None if it asks for nothing."""
    if action is None or (asked := _BY_NUMBER.get(action, action.lower())) == "none":
        return None
    known = (Recovery(asked, *fields) for word, fields in _RECOVERY_BY_WORD.items() if word in asked)
    return next(known, Recovery(asked, "warning", "Do what `nvidia-smi -q` gives as GPU Recovery Action."))


def strongest(actions: Iterable[str | None]) -> str | None:
    """The strongest remedy among these actions. Actions that are not in REMEDIES are ignored."""
    return max((action for action in actions if action in REMEDIES), key=REMEDIES.index, default=None)
