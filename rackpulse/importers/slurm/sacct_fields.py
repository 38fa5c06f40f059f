"""A parser for each of sacct's columns, by its name in lower case."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from rackpulse.importers.slurm.sacct_runs import STATES
from rackpulse.importers.times import TIME_FORMAT_FIX, is_time, lacks_seconds
from rackpulse.model.jobs import slurm_text
from rackpulse.model.readings.base import wire_text

FREE_TEXT = frozenset(
    {"jobname", "submitline", "workdir", "constraints", "comment", "admincomment", "systemcomment"}
    | {"extra", "container", "licenses", "stdin", "stdout", "stderr", "wckey"}
)
"""sacct escapes nothing, so these may hold the delimiter or a line feed."""
JOB_ONLY_COLUMNS = ("user", "partition", "timelimit", "timelimitraw")
"""Columns that are empty in a step's row."""
TIMES = ("submit", "start", "end")

Values = dict[str, Any]
"""A row's parsed values, by column name."""


def _state(cell: str) -> str:
    if (state := slurm_text.state(cell)) not in STATES:
        raise ValueError("is not a job's state")
    return state


def _time(cell: str) -> str | None:
    """Check a time, but keep it as text: the order of day and month is decided from all dates together."""
    if not slurm_text.optional(cell) or cell == "0":
        return None
    if not is_time(cell):
        raise ValueError("is not a date with a time of day; save it again with SLURM_TIME_FORMAT=%s")
    if lacks_seconds(cell):
        raise ValueError(f"has lost its seconds, which tell a job's runs apart; {TIME_FORMAT_FIX}")
    return cell


def _node_count(cell: str) -> int | None:
    """sacct prints 1024 nodes as 1K."""
    return slurm_text.size_bytes(cell) if cell.endswith("K") else slurm_text.count(cell)


def _requested_memory(cell: str) -> tuple[int | None, str]:
    """The size and its last letter, which before Slurm 21.08 is `n` (per node) or `c` (per CPU)."""
    return slurm_text.size_bytes(cell.rstrip("nc?"), "M"), cell[-1:]


def _used_memory_bytes(cell: str) -> int | None:
    return slurm_text.size_bytes(slurm_text.tres_values(cell).get("mem", ""))


def _exit_code(cell: str) -> str | None:
    """A spreadsheet takes 0:9 for a time of day, and saves it as 00:09."""
    match = re.fullmatch(r"(\d{1,3}):(\d{1,3})(?::00)?", cell)
    if not match and slurm_text.optional(cell):
        raise ValueError("is not an exit code such as 0:9")
    return f"{int(match[1])}:{int(match[2])}" if match else None


def _duration_us(cell: str) -> int | None:
    return slurm_text.duration_us(cell.replace(",", "."))


def _seconds(cell: str) -> int | None:
    if (seconds := slurm_text.count(cell)) and seconds > 10**9:
        raise ValueError("is too large")
    return seconds


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["jobid", "jobidraw"], slurm_text.job_and_step),
    "state": _state,
    **dict.fromkeys(TIMES, _time),
    **dict.fromkeys(["elapsed", "suspended", "timelimit"], slurm_text.duration_s),
    **dict.fromkeys(["totalcpu", "usercpu", "systemcpu", "avecpu"], _duration_us),
    **dict.fromkeys(["elapsedraw", "timelimitraw"], _seconds),
    **dict.fromkeys(["alloccpus", "ncpus", "ntasks", "restarts"], slurm_text.count),
    **dict.fromkeys(["nnodes", "allocnodes"], _node_count),
    **dict.fromkeys(["user", "account", "partition", "qos"], slurm_text.optional),
    **dict.fromkeys(["maxrss", "averss"], slurm_text.size_bytes),
    "jobname": lambda cell: wire_text(cell) or None,
    "nodelist": slurm_text.node_list,
    "exitcode": _exit_code,
    "alloctres": slurm_text.tres,
    "reqmem": _requested_memory,
    "tresusageintot": _used_memory_bytes,
}
IMPORTED_COLUMNS = frozenset(_PARSERS)


def column_name(heading: str) -> str:
    """The name in lower case, without a width such as that in `--format=JobName%30`."""
    return heading.strip().partition("%")[0].lower()


@lru_cache(2**16)  # Most values repeat, and caching also lets them share memory.
def parse(name: str, cell: str) -> Any:
    return _PARSERS[name](cell.strip())
