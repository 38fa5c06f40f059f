"""Whether the agent can see the host's processes."""

import os
from contextlib import suppress
from pathlib import Path

_INITIAL_PID_NAMESPACE = "pid:[4026531836]"
"""The kernel fixes this inode as PROC_PID_INIT_INO, and numbers all other namespaces above it."""


def is_in_container(root: Path = Path("/")) -> bool:
    """Whether the agent has a PID namespace other than the host's.

    The host's /proc under the root gives the same answer as our own. A copy has no `self`, and counts
    as a host.
    """
    proc = root / "proc" if (root / "proc").is_dir() else Path("/proc")
    with suppress(OSError):
        return os.readlink(proc / "self/ns/pid") != _INITIAL_PID_NAMESPACE
    return False
