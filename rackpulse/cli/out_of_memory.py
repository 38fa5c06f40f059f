"""Runs work in a child process, so that a lack of memory can be told in one line.

Catching MemoryError would not do: native libraries abort instead, and the kernel kills without a word.
"""

import os
import pickle
import re
import resource
import signal
import sys
import traceback
from collections.abc import Callable
from tempfile import TemporaryFile
from typing import BinaryIO, NoReturn

from rackpulse.cli.lifecycle import ReportedByChildError
from rackpulse.system.children import end_with_parent
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import configure_logging

_NO_MEMORY_STATUS = 12
_NO_MEMORY = re.compile(
    r"MemoryError|Out of Memory Error|bad_alloc|[Cc]annot allocate memory|[Mm]emory allocation"
    r"|failed to map segment"
)
"""In the words of Python, DuckDB, C++, the C library, Rust and the loader."""


def run_watched(work: Callable[[], None], subject: str, fix: str) -> None:
    """Expected failures are raised here as they were there. `subject` starts the line, and `fix` ends it."""
    with TemporaryFile() as stderr, TemporaryFile() as raised:
        if not (pid := os.fork()):
            _run_and_exit(work, stderr, raised)
        before = signal.signal(signal.SIGINT, lambda number, _: os.kill(pid, number))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        signal.signal(signal.SIGINT, before)
        stderr.seek(0)
        raised.seek(0)
        said = stderr.read().decode(errors="replace")
        error = pickle.load(raised) if raised.peek() else None
    if status and (cause := _lack_of_memory(status, f"{said}{error}", is_expected=error is not None)):
        raise RackpulseError(f"{subject} {cause}; {fix}")
    sys.stderr.write(said)
    if error:
        raise error
    if status < 0:
        raise RackpulseError(f"{subject} was ended by {signal.Signals(-status).name}")
    if status:
        raise ReportedByChildError


def _lack_of_memory(status: int, said: str, *, is_expected: bool) -> str | None:
    if status == _NO_MEMORY_STATUS or _NO_MEMORY.search(said):
        return "ran out of memory"
    if status == -signal.SIGKILL:
        return "was killed, most likely because it ran out of memory"
    # Under ulimit, a thread that cannot start or a pointer that is null tells no cause.
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if not is_expected and (limit_bytes := min((one for one in limits if one > 0), default=None)):
        return (
            f"crashed, most likely because it ran out of memory under a ulimit of {limit_bytes >> 20:,} MiB"
        )
    return None


def _run_and_exit(work: Callable[[], None], stderr: BinaryIO, raised: BinaryIO) -> NoReturn:
    """Our own progress and log lines are shown at once. What libraries write waits until we know the end."""
    status = 1
    try:
        end_with_parent(signal.SIGKILL)
        signal.signal(signal.SIGINT, _interrupt_once)
        sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
        os.dup2(stderr.fileno(), 2)
        configure_logging()
        work()
        sys.stdout.flush()
        status = 0
    except MemoryError:
        status = _NO_MEMORY_STATUS
    except (RackpulseError, OSError, ModuleNotFoundError, KeyboardInterrupt) as error:
        pickle.dump(RackpulseError(str(error)) if isinstance(error, RackpulseError) else error, raised)
        raised.flush()
    except BaseException:
        os.write(2, traceback.format_exc().encode(errors="backslashreplace"))
    finally:
        os._exit(status)


def _interrupt_once(*_: object) -> NoReturn:
    """Ctrl-C comes twice: from the terminal, and from the parent."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
