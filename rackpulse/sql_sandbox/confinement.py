"""Limits that the kernel enforces on a query's process, even if DuckDB's own protections fail."""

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
# DuckDB does not start unless it can read how many cores and how much memory it has.
_HARDWARE_PATHS = ("/proc/self/cgroup", "/sys/fs/cgroup", "/sys/devices/system/cpu")


def confine_process(parent_pid: int, seconds: float) -> None:
    """Limit the process's lifetime, and forbid it to write. Call it before any library starts a thread."""
    end_with_parent(signal.SIGKILL)
    if os.getppid() != parent_pid:
        raise SystemExit("the dashboard has ended")
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    with suppress(OSError):  # If the machine runs out of memory, the kernel kills this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")
    _set_limit(resource.RLIMIT_CORE, 0)
    _set_limit(resource.RLIMIT_FSIZE, 0)
    landlock.forbid_all_but_reading()


def confine_query(folders: Sequence[str], memory_mb: int) -> None:
    """Limit memory and reading. Call it after the imports, and before DuckDB starts its worker threads."""
    os.nice(_NICENESS)
    _set_limit(resource.RLIMIT_DATA, memory_mb * 10**6)
    # These libraries must stay readable, since they import some of their modules on first use.
    specs = filter(None, map(find_spec, ["duckdb", "pyarrow"]))
    libraries = [folder for spec in specs for folder in spec.submodule_search_locations or []]
    landlock.forbid_reading_outside([*folders, *libraries, sysconfig.get_path("stdlib"), *_HARDWARE_PATHS])


def _set_limit(kind: int, maximum: int) -> None:
    _, allowed = resource.getrlimit(kind)
    maximum = maximum if allowed == resource.RLIM_INFINITY else min(maximum, allowed)
    resource.setrlimit(kind, (maximum, maximum))
