"""Wraps every call to NVML, and turns each failure into None and a collection error."""

import struct
from collections.abc import Callable, Sequence
from typing import Any

import pynvml

from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import State

DRIVER_TOO_OLD = (pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_ArgumentVersionMismatch)
# Drivers answer in several ways when they do not know a field.
_UNKNOWN_FIELD = (
    pynvml.NVML_ERROR_NOT_SUPPORTED,
    pynvml.NVML_ERROR_INVALID_ARGUMENT,
    pynvml.NVML_ERROR_NOT_FOUND,
)
# The binding's access to a structure's members is slow, so answers are unpacked: type, status and value.
_FIELD_ANSWER = struct.Struct("24x II 8s")
_VALUE_FORMATS = "dILQqiH"  # By a field's type: double, unsigned int, unsigned long, and so on.
Field = int | tuple[int, int]  # A field's id, alone or with a link's number.


class NvmlClient:
    """Makes the calls about one GPU during one read, and remembers NVML's error codes."""

    def __init__(self, guard: Guard, device: str) -> None:
        self._guard = guard
        self._device = device
        self.error_codes: set[int] = set()

    def call(self, what: str, function: Callable[..., Any], *arguments: object) -> Any:
        # Every call to a lost GPU would fail, and each failure may take seconds.
        if pynvml.NVML_ERROR_GPU_IS_LOST in self.error_codes:
            return None
        try:
            return self._guard.call(self._device, what, function, *arguments)
        except pynvml.NVMLError as error:
            self._report_error(what, error)
            return None

    def fields(self, what: str, gpu: object, fields: Sequence[Field]) -> list[int | None]:
        """Read field values. NVML's call succeeds even when single fields fail, and gives 0 for those."""
        answers = self.call(what, pynvml.nvmlDeviceGetFieldValues, gpu, list(fields))
        if not answers:
            return [None] * len(fields)
        return [self._value(what, *answer) for answer in _FIELD_ANSWER.iter_unpack(answers)]

    def report(self, what: str, state: State, why: str, fix: str = "") -> None:
        self._guard.report(what, state, why, fix, self._device)

    def _value(self, what: str, kind: int, status: int, value: bytes) -> int | None:
        if status == pynvml.NVML_SUCCESS and kind < len(_VALUE_FORMATS):
            return round(struct.unpack_from(_VALUE_FORMATS[kind], value)[0])  # type: ignore[no-any-return]
        if status and status not in _UNKNOWN_FIELD:
            self._report_error(what, pynvml.NVMLError(status))
        return None

    def _report_error(self, what: str, error: Any) -> None:
        self.error_codes.add(error.value)
        if isinstance(error, pynvml.NVMLError_NotSupported):
            self.report(what, "absent", "the GPU does not offer it in this mode")
        elif isinstance(error, DRIVER_TOO_OLD):
            self.report(what, "absent", "the driver is too old", "Upgrade the driver.")
        elif isinstance(error, pynvml.NVMLError_NoPermission):
            self.report(what, "denied", "NVML refuses this user", "Run the agent as root.")
        elif not isinstance(error, pynvml.NVMLError_GpuIsLost):  # `NvmlDevices` reports a lost GPU once.
            self.report(what, "failed", str(error), "Look for an Xid in `events`.")


def newest(new: Callable[[], Any], old: Callable[[], Any]) -> Any:
    """Return the result of the new call, or of the old one if the driver lacks the new."""
    try:
        return new()
    except DRIVER_TOO_OLD:
        return old()
