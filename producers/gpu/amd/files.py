"""Reads one GPU's files, and turns each failure into None."""

import errno

from rackpulse.model.readings.base import wire_text
from rackpulse.producers.gpu.amd.identity import GpuIdentity
from rackpulse.producers.host.sysfs import UINT64_MAX, list_names, parse_count, read_bytes
from rackpulse.producers.runtime.guard import Guard
from rackpulse.producers.runtime.health import explain_error
from rackpulse.system.text import to_text

# The driver gives these during a reset, and when the firmware does not answer.
_NO_ANSWER = (errno.EPERM, errno.EBUSY, errno.ETIME, errno.ETIMEDOUT, errno.EIO, errno.EREMOTEIO)
_LIMIT_BYTES = 2**20


class GpuFiles:
    """One GPU's files during one read. `was_refused` tells whether the driver refused any of them."""

    def __init__(self, guard: Guard, gpu: GpuIdentity) -> None:
        self._guard, self._gpu = guard, gpu
        self.was_refused = False

    def content(self, file: str) -> bytes | None:
        path = self._gpu.folder / file
        try:
            return self._guard.call(self._gpu.label, file, read_bytes, path, _LIMIT_BYTES)
        except OSError as error:
            self.was_refused |= error.errno in _NO_ANSWER
            if error.errno in (errno.EACCES, errno.EMFILE, errno.ENFILE):
                self._guard.errors.append(explain_error(error, path.name, self._gpu.label))
            return None

    def text(self, file: str) -> str | None:
        content = self.content(file)
        return None if content is None else to_text(content).strip("\0 \n")

    def fact(self, file: str) -> str | None:
        return wire_text(self.text(file) or "") or None

    def count(self, file: str, per: int = 1) -> int | None:
        """Read a number, and divide it by `per`. A number with all its bits set means that there is none."""
        count = parse_count(self.text(file))
        return None if count is None or count == UINT64_MAX else (count + per // 2) // per

    def names(self, folder: str) -> list[str]:
        path = self._gpu.folder / folder
        return self._guard.attempt(folder, lambda: list_names(path), self._gpu.label) or []
