"""The one gate for calls to NVML, which turns each failure into None and a reason."""

from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import Gap

DRIVER_TOO_OLD = (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_ArgumentVersionMismatch)
# Drivers answer in several ways when they do not know a field.
_UNKNOWN_FIELD = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_FOUND,
)
# The member of a field's union, by its valueType.
_UNION_MEMBERS = ("dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal")
Field = int | tuple[int, int]
"""A field's id, alone or with a link's number."""


class Asker:
    """Calls about one card, in one pass."""

    def __init__(self, guard: Guard, device: str) -> None:
        self._guard = guard
        self.device = device
        self.errors: set[int] = set()

    def __call__(self, what: str, function: Callable[..., Any], *arguments: object) -> Any:
        # A lost card's every call would fail, and each may take seconds to.
        if pynvml.NVML_ERROR_GPU_IS_LOST in self.errors:
            return None
        try:
            return self._guard.call(self.device, what, function, *arguments)
        except pynvml.NVMLError as error:
            self._note_error(what, error)
            return None

    def fields(self, what: str, card: object, fields: Sequence[Field]) -> list[int | None]:
        """The call succeeds even when fields fail, and those read 0."""
        answers = self(what, pynvml.nvmlDeviceGetFieldValues, card, list(fields))
        return [self._value(what, answer) for answer in answers] if answers else [None] * len(fields)

    def note(self, gap: Gap) -> None:
        self._guard.note(gap)

    def _value(self, what: str, answer: Any) -> int | None:
        status = answer.nvmlReturn  # The binding makes each look at a member slow.
        if status == pynvml.NVML_SUCCESS and (kind := answer.valueType) < len(_UNION_MEMBERS):
            return round(getattr(answer.value, _UNION_MEMBERS[kind]))  # type: ignore[no-any-return]
        if status and status not in _UNKNOWN_FIELD:
            self._note_error(what, pynvml.NVMLError(status))
        return None

    def _note_error(self, what: str, error: Any) -> None:
        self.errors.add(error.value)
        if isinstance(error, pynvml.NVMLError_NotSupported):
            self.note(Gap(what, "absent", "the card does not offer it in this mode", device=self.device))
        elif isinstance(error, DRIVER_TOO_OLD):
            self.note(Gap(what, "absent", "the driver is too old", "Upgrade the driver.", self.device))
        elif isinstance(error, pynvml.NVMLError_NoPermission):
            self.note(Gap(what, "denied", "NVML refuses this user", "Run the agent as root.", self.device))
        elif not isinstance(error, pynvml.NVMLError_GpuIsLost):  # The card as a whole is reported.
            self.note(Gap(what, "failed", str(error), "Look for an Xid in `events`.", self.device))


def newest(*functions: Callable[[], Any]) -> Any:
    """The answer of the first call that this driver has."""
    for function in functions[:-1]:
        try:
            return function()
        except DRIVER_TOO_OLD:
            pass
    return functions[-1]()
