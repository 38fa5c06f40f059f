"""What the kernel holds a query's process to, whatever DuckDB lets through."""

import os
import resource
import signal
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from rackpulse.sql_sandbox import landlock
from rackpulse.system.children import end_with_parent

_NICENESS = 10
_MACHINES_SIZE = ("/proc/self/cgroup", "/sys/fs/cgroup", "/sys/devices/system/cpu")  # DuckDB insists.


def confine_process(parent_pid: int, seconds: float) -> None:
    """Call it before any library has started a thread."""
    end_with_parent(signal.SIGKILL)
    if os.getppid() != parent_pid:
        raise SystemExit("the dashboard has ended")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with suppress(OSError):  # If the machine runs out of memory, this process goes first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _limit(resource.RLIMIT_CORE, 0)
    _limit(resource.RLIMIT_FSIZE, 0)
    landlock.forbid_all_but_reading()


def confine_query(folders: Sequence[str], memory_mb: int) -> None:
    """Call it once the libraries are loaded, and before DuckDB starts the threads that do the work."""
    os.nice(_NICENESS)
    _limit(resource.RLIMIT_DATA, memory_mb * 10**6)
    # These import parts of themselves on first use.
    specs = filter(None, map(find_spec, ["duckdb", "pyarrow"]))
    libraries = [folder for spec in specs for folder in spec.submodule_search_locations or []]
    landlock.forbid_reading_outside([*folders, *libraries, sysconfig.get_path("stdlib"), *_MACHINES_SIZE])


def _limit(kind: int, most: int) -> None:
    _, allowed = resource.getrlimit(kind)
    most = most if allowed == resource.RLIM_INFINITY else min(most, allowed)
    resource.setrlimit(kind, (most, most))
