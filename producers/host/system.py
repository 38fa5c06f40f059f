"""Facts about the host that several collectors need: its boot, its users, and whether we can see it all."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from rackpulse.model.readings.base import wire_text
from rackpulse.producers.host.sysfs import read_text
from rackpulse.producers.runtime.guard import Guard

CLOCK_TICKS_PER_S = os.sysconf("SC_CLK_TCK")  # The unit of CPU times in /proc.
_HOST_PID_NAMESPACE = "pid:[4026531836]"  # The kernel fixes this inode, as PROC_PID_INIT_INO.


def read_boot_id(root: Path) -> str:
    """A tree without a boot id gets this machine's, since its readings are timed by this machine's clock."""
    for top in (root, Path("/")):
        with suppress(OSError):
            return read_text(top / "proc/sys/kernel/random/boot_id").strip()[:64]
    return ""


def is_in_container(root: Path = Path("/")) -> bool:
    """Whether the agent is outside the host's PID namespace. A copied /proc has no `self`, and says no."""
    proc = root / "proc" if (root / "proc").is_dir() else Path("/proc")
    with suppress(OSError):
        return os.readlink(proc / "self/ns/pid") != _HOST_PID_NAMESPACE
    return False


class UserNames:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._names: dict[int, str] = {}

    def of(self, guard: Guard, uid: int) -> str:
        """Return the user's name, or the uid if a directory service such as LDAP is slow or down."""
        if uid not in self._names and (name := guard.call("", "user names", self._look_up, uid)):
            self._names[uid] = wire_text(name)
        return self._names.get(uid, str(uid))

    def _look_up(self, uid: int) -> str | None:
        with suppress(KeyError, OSError):
            if self._root == Path("/"):
                return pwd.getpwuid(uid).pw_name
            accounts = read_text(self._root / "etc/passwd").splitlines()
            return {fields[2]: fields[0] for line in accounts if len(fields := line.split(":")) > 2}[str(uid)]
        return None
