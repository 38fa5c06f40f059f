"""Why the kernel refuses hardware counters, and what lifts that."""

from contextlib import suppress
from pathlib import Path

from rackpulse.producers.runtime.health import Gap
from rackpulse.system.text import file_text

_LEVEL = "kernel.perf_event_paranoid"
_HIGHEST_UPSTREAM_LEVEL = 2
"""Above it, Debian's and Ubuntu's patches refuse every event to a caller without CAP_SYS_ADMIN."""
_SECCOMP_FIX = "In a container, seccomp must allow perf_event_open."


def explain_refusal(root: Path, what: str) -> Gap:
    why, level = "the agent may not read hardware counters", _read_level(root)
    if level is not None and level > _HIGHEST_UPSTREAM_LEVEL:
        why += f" at {_LEVEL}={level}, where CAP_PERFMON may not be enough"
        fix = f"Set {_LEVEL}=2 and give the agent CAP_PERFMON; or keep the level and give it CAP_SYS_ADMIN."
    elif level is not None and level <= 0:
        why += f", although {_LEVEL}={level} allows it"
        fix = "Look for a denial by SELinux or AppArmor."
    else:
        fix = f"Give the agent CAP_PERFMON (CAP_SYS_ADMIN before Linux 5.8), or set {_LEVEL}=0."
    return Gap(what, "denied", why, f"{fix} {_SECCOMP_FIX}")


def _read_level(root: Path) -> int | None:
    with suppress(OSError, ValueError):
        return int(file_text(root / "proc/sys/kernel/perf_event_paranoid"))
    return None
