"""Runs work in a child process, so that running out of memory can be reported in one line.

Catching MemoryError is not enough: native libraries abort instead, and the kernel kills silently.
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
from rackpulse.system.text import to_text

_NO_MEMORY_STATUS = 12
_NO_MEMORY = re.compile(
    r"MemoryError|Out of Memory Error|bad_alloc|[Cc]annot allocate memory|[Mm]emory allocation"
    r"|failed to map segment"
)
"""How Python, DuckDB, C++, the C library, Rust and the dynamic loader report a failed allocation."""


def run_in_child(work: Callable[[], None], subject: str, fix: str) -> None:
    """Run `work` in a child process, and raise its expected failures again in this one.

    If it runs out of memory, the error starts with `subject` and ends with `fix`.
    """
    with TemporaryFile() as stderr, TemporaryFile() as raised:
        if not (pid := os.fork()):
            _run_and_exit(work, stderr, raised)
        before = signal.signal(signal.SIGINT, lambda number, _: os.kill(pid, number))
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        signal.signal(signal.SIGINT, before)
        stderr.seek(0)
        raised.seek(0)
        output = to_text(stderr.read())
        error = pickle.load(raised) if raised.peek() else None
    if status and (cause := _lack_of_memory(status, f"{output}{error}", is_expected=error is not None)):
        raise RackpulseError(f"{subject} {cause}; {fix}")
    sys.stderr.write(output)
    if error:
        raise error
    if status < 0:
        raise RackpulseError(f"{subject} was ended by {signal.Signals(-status).name}")
    if status:
        raise ReportedByChildError


def _lack_of_memory(status: int, output: str, *, is_expected: bool) -> str | None:
    if status == _NO_MEMORY_STATUS or _NO_MEMORY.search(output):
        return "ran out of memory"
    if status == -signal.SIGKILL:
        return "was killed, most likely because it ran out of memory"
    # Under ulimit, a failed allocation may show only as a null pointer or a thread that cannot start.
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    if not is_expected and (limit_bytes := min((one for one in limits if one > 0), default=None)):
        return (
            f"crashed, most likely because it ran out of memory under a ulimit of {limit_bytes >> 20:,} MiB"
        )
    return None


def _run_and_exit(work: Callable[[], None], stderr: BinaryIO, raised: BinaryIO) -> NoReturn:
    """Run the work in the child. Our own output is shown at once; libraries' goes to `stderr`."""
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
    """Act on only the first SIGINT, since both the terminal and the parent send one."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt
