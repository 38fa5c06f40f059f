"""Imports the output of `sacct --json` from Slurm 21.08 and later."""

import json
import re
from typing import Any

from rackpulse.importers.contents import Contents, ImportOptions
from rackpulse.importers.slurm import sacct_runs
from rackpulse.importers.slurm.sacct_runs import STATES, AccountingEntry, JobWithSteps, contents_of
from rackpulse.importers.text import TextFile
from rackpulse.model.jobs import slurm_text
from rackpulse.model.units import MICRO
from rackpulse.system.errors import RackpulseError

NAME = sacct_runs.NAME

_OPENING = re.compile(r'^\s*\{\s*"(jobs|meta|errors|warnings)"\s*:', re.MULTILINE)
_NOT_SET = (2**32 - 2, 2**32 - 1, 2**64 - 2, 2**64 - 1)
_GREATEST = 2**56


def recognises(file: TextFile) -> bool:
    return bool(_OPENING.search("".join(file.head)))


def read(file: TextFile, options: ImportOptions) -> Contents:
    jobs: list[JobWithSteps] = []
    for number, job in enumerate(file.with_progress(_listed_jobs(file)), 1):
        try:
            jobs.append((_job(job), [_step(step) for step in _at(job, "steps", list) or ()]))
        except ValueError as error:
            raise RackpulseError(f"{file.path}, job {number} of the list: {error}") from None
    return contents_of(file, jobs)


def _listed_jobs(file: TextFile) -> list[Any]:
    """The jobs of all JSON documents in the file. Shell prompts between documents are skipped."""
    jobs: list[Any] = []
    text, end = file.text, 0
    while opening := _OPENING.search(text, end):
        try:
            document, end = json.JSONDecoder(strict=False).raw_decode(text, text.index("{", opening.start()))
        except json.JSONDecodeError as error:
            raise file.error(error.lineno, f"this is not valid JSON ({error.msg}); save it again") from None
        except (RecursionError, ValueError):
            raise RackpulseError(f"{file.path} is JSON, but not that of sacct --json") from None
        jobs += document["jobs"] if isinstance(document.get("jobs"), list) else []
    if any(isinstance(job, dict) and "job_state" in job for job in jobs):
        raise RackpulseError(f"{file.path} is the JSON of squeue or scontrol; save that of sacct --json")
    return jobs


def _job(job: Any) -> AccountingEntry:
    current = _at(job, "state.current", str | list)
    states = [current] if isinstance(current, str) else current or []
    known = [state for state in states if isinstance(state, str) and state in STATES]
    if not (job_id := _number(job, "job_id")) or not known:
        raise ValueError("it has no job_id, or no state.current that Slurm knows")
    minutes = _number(job, "time.limit")
    return AccountingEntry(
        str(job_id),
        _time_us(job, "time.start") or 0,
        # Newer releases give a list: the state, then its flags.
        next((flag for flag in ("REQUEUED", "RESIZING") if flag in known), known[0]),
        alias=_alias(job),
        ended_us=_time_us(job, "time.end"),
        submitted_us=_time_us(job, "time.submission"),
        elapsed_s=_seconds(job, "time.elapsed"),
        suspended_s=_seconds(job, "time.suspended"),
        run=_number(job, "restart_cnt"),
        name=_text(job, "name"),
        user=_text(job, "user"),
        account=_text(job, "account"),
        qos=_text(job, "qos"),
        partition=_text(job, "partition"),
        exit_code=_exit_code(job),
        nodes=_number(job, "allocation_nodes"),
        node_list=slurm_text.node_list(_at(job, "nodes", str) or ""),
        tres=slurm_text.tres(",".join(f"{name}={n}" for name, n in _tres(job, "tres.allocated").items())),
        time_limit_s=minutes and minutes * 60,
        cpu_time_us=_cpu_time_us(job),
    )


def _step(step: Any) -> AccountingEntry:
    # What sacct's columns call TRESUsageIn is "requested" here, and its memory is in bytes.
    mem_bytes = _tres(step, "tres.requested.total").get("mem")
    name, cpu_time_us = _text(step, "step.name"), _cpu_time_us(step)
    return AccountingEntry("", 0, "", step=name, cpu_time_us=cpu_time_us, mem_bytes=mem_bytes)


def _alias(job: Any) -> str | None:
    for kind, mark, part in (("array", "_", "task_id"), ("het", "+", "job_offset")):
        whole, index = _number(job, f"{kind}.job_id"), _number(job, f"{kind}.{part}")
        if whole and index is not None:
            return f"{whole}{mark}{index}"
    return None


def _exit_code(job: Any) -> str | None:
    status = _number(job, "exit_code.return_code")
    signal = _number(job, "exit_code.signal.id") or _number(job, "exit_code.signal.signal_id")
    # Up to Slurm 22.05, any exit status is reported as SUCCESS with return code 0.
    is_success = _at(job, "exit_code.status", object) == "SUCCESS"
    is_doubtful = is_success and _at(job, "state.current", object) != "COMPLETED"
    return None if is_doubtful or (status is None and not signal) else f"{status or 0}:{signal or 0}"


def _tres(parent: Any, path: str) -> dict[str, int]:
    return {
        "/".join(filter(None, (_at(item, "type", str), _at(item, "name", str)))): count
        for item in _at(parent, path, list) or ()
        if (count := _number(item, "count")) is not None and _at(item, "type", str)
    }


def _cpu_time_us(parent: Any) -> int:
    seconds = _seconds(parent, "time.total.seconds", 2**40) or 0
    return seconds * MICRO + (_number(parent, "time.total.microseconds") or 0)


def _time_us(parent: Any, path: str) -> int | None:
    return (_seconds(parent, path) or 0) * MICRO or None


def _seconds(parent: Any, path: str, limit: int = 2**32) -> int | None:
    if (seconds := _number(parent, path)) and seconds >= limit:
        raise ValueError(f"{path} is too large")
    return seconds


def _number(parent: Any, path: str) -> int | None:
    """The number, or None if unset or negative. Newer releases wrap it in an object with a `set` flag."""
    if isinstance(wrapper := _at(parent, path, int | dict), dict):
        is_finite = wrapper.get("set") and not wrapper.get("infinite")
        return _number(parent, f"{path}.number") if is_finite else None
    return wrapper if wrapper is not None and 0 <= wrapper <= _GREATEST and wrapper not in _NOT_SET else None


def _text(parent: Any, path: str) -> str | None:
    return slurm_text.optional(_at(parent, path, str) or "")


def _at(parent: Any, path: str, kind: Any) -> Any:
    """The value at a dotted path, or None. Raises ValueError if it is not of the type `kind`."""
    value = parent
    for name in path.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    if isinstance(value, bool) or not isinstance(value, kind | None):  # In Python, a bool is an int.
        raise ValueError(f"{path} is not of the type that sacct gives it")
    return value
