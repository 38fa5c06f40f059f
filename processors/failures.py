"""Records the errors of a processor's side tasks, such as rules and compaction, so that storing goes on.

Each processor writes its current failures into the store, where `rackpulse status` and the rule
`processor_error` read them.
"""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

import msgspec

from rackpulse.model.timestamps import wall_clock_us
from rackpulse.processors.processor_records import read_records, save_record
from rackpulse.sinks.storage.interface import Storage
from rackpulse.stream.interface import Partition
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import Warnings

PREFIX = "failures"
LISTED_AFTER_RECOVERY_S = 60
"""A failure stays listed this long, so that one which happens only once is seen too."""
FIRST_BACKOFF_S, _MAX_BACKOFF_S = 10, 600
_MAX_ERROR_CHARACTERS = 300


class Failure(msgspec.Struct, frozen=True):
    task: str
    """The words that follow "Could not", such as "compact gpu"."""
    error: str
    since_us: int

    def __str__(self) -> str:
        return f"Could not {self.task}: {self.error}"


@dataclass
class _Attempts:
    failure: Failure
    failed_at_s: float
    in_a_row: int
    """How many attempts have failed since the last one that succeeded."""


class Failures:
    """The failing tasks of one processor. It is thread-safe."""

    def __init__(self) -> None:
        self._tasks: dict[str, _Attempts] = {}
        self._lock = threading.Lock()
        self._warnings = Warnings()

    @contextmanager
    def containing(self, task: str) -> Iterator[None]:
        """Record an error of the block as a failure of `task`, and go on after the block."""
        try:
            yield
        except BaseException as error:
            # A panic in deltalake's Rust code is not an `Exception`, and its class cannot be imported.
            if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
                raise
            self.report(task, error)
        else:
            self.clear(task)

    def report(self, task: str, error: BaseException) -> None:
        """List the task as failing until it is cleared."""
        kind = "" if isinstance(error, RackpulseError) else f"{type(error).__name__}: "
        cause = (kind + describe(error))[:_MAX_ERROR_CHARACTERS].encode(errors="replace").decode()
        with self._lock:
            earlier = self._tasks.get(task)
            failure = Failure(task, cause, earlier.failure.since_us if earlier else wall_clock_us())
            self._tasks[task] = _Attempts(failure, time.monotonic(), earlier.in_a_row + 1 if earlier else 1)
        self._warnings.warn(task, str(failure))

    def report_once(self, task: str, error: BaseException) -> None:
        """List the task briefly. This suits one that may not run again soon, such as a node rule."""
        self.report(task, error)
        self.clear(task)

    def clear(self, task: str) -> None:
        if attempts := self._tasks.get(task):
            attempts.in_a_row = 0

    def clear_all(self) -> None:
        with self._lock:
            self._tasks = {}

    def is_due(self, task: str) -> bool:
        """Whether to try a costly task now. The first retry is immediate, and later ones back off."""
        attempts = self._tasks.get(task)
        if not attempts or attempts.in_a_row < 2:
            return True
        backoff_s = min(FIRST_BACKOFF_S << (attempts.in_a_row - 2), _MAX_BACKOFF_S)
        return time.monotonic() >= attempts.failed_at_s + backoff_s

    def current(self) -> list[Failure]:
        oldest_s = time.monotonic() - LISTED_AFTER_RECOVERY_S
        with self._lock:
            self._tasks = {
                task: one for task, one in self._tasks.items() if one.in_a_row or one.failed_at_s > oldest_s
            }
            return [one.failure for one in self._tasks.values()]


def save_failures(storage: Storage, partitions: Sequence[Partition], failures: Sequence[Failure]) -> None:
    save_record(storage, PREFIX, partitions, failures or None)


def read_failures(storage: Storage) -> list[Failure]:
    """Return the failures of all processors, one for each task."""
    saved = chain.from_iterable(read_records(storage, PREFIX, list[Failure]))
    return list({one.task: one for one in saved}.values())
