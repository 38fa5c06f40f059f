"""Runs a reading command for `rackpulse --server`, so that the client needs no access to the store.

Each runs in a process of its own, which can read only what the viewer's role may see.
"""

import os
import subprocess
import sys
import threading
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import msgspec

from rackpulse.app.api.questions import CommandQuestion
from rackpulse.app.auth.viewer import Role
from rackpulse.app.components.store import StoreAccess
from rackpulse.app.settings import query_limits
from rackpulse.sinks.views.scope import ForbiddenError
from rackpulse.sql_sandbox.runner import BusyError, taking_slot
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log
from rackpulse.system.text import to_text

_MAX_CONCURRENT, _SLOT_TIMEOUT_S = 4, 10
_slots = threading.BoundedSemaphore(_MAX_CONCURRENT)


class Command(NamedTuple):
    least_role: Role
    options: str
    """The only flags that it may be given. None of them names a file or a store."""


COMMANDS = {
    "efficiency": Command("user", "--format --since --until --by --sort"),
    "jobs": Command(
        "user",
        "--format --since --until --user --account --partition --state --name --node --array --finding "
        "--sort --limit",
    ),
    "job": Command("user", "--format --run --all"),
    "alerts": Command(
        "user", "--format --since --until --state --severity --node --job --rule --silenced --limit"
    ),
    "reliability": Command("operator", "--format --since --until --by --table --limit"),
    "actions": Command("operator", "--format --since --until --node --limit"),
}


def run_command(access: StoreAccess, asked: CommandQuestion) -> dict[str, Any]:
    request = {
        "words": _words(access, asked),
        "scope": access.viewer.scope,
        "is_terminal": bool(asked.columns),
    }
    terminal = {"COLUMNS": str(asked.columns or ""), "TERM": "xterm" if asked.colour else "unknown"}
    terminal |= {"TTY_COMPATIBLE": str(int(asked.colour)), "PYTHONIOENCODING": "utf-8", "NO_COLOR": ""}
    refusal = f"the dashboard is busy with {_MAX_CONCURRENT} other commands; try again in a moment"
    with taking_slot(_slots, _SLOT_TIMEOUT_S, refusal):
        return _run(msgspec.json.encode(request), {**os.environ, **terminal})


def _words(access: StoreAccess, asked: CommandQuestion) -> list[str]:
    """Build the command line. Values join their flags and arguments follow `--`, so none becomes a flag."""
    if not (command := COMMANDS.get(asked.command)):
        raise RackpulseError(f"the command must be one of {', '.join(COMMANDS)}")
    if not access.viewer.has_role(command.least_role):
        raise ForbiddenError(f"run {asked.command}")
    if refused := [flag for flag in asked.options if flag not in command.options.split()]:
        raise RackpulseError(f"{refused[0]} cannot be given with --server")
    flags = (flag if value is None else f"{flag}={value}" for flag, value in asked.options.items())
    return [asked.command, *flags, *(["--", *asked.arguments] if asked.arguments else [])]


def _run(request: bytes, environment: dict[str, str]) -> dict[str, Any]:
    limits = query_limits()
    with TemporaryFile() as output:
        try:
            ended = subprocess.run(
                [sys.executable, "-m", "rackpulse.cli.for_viewer"],
                input=request,
                stdout=output,
                stderr=subprocess.PIPE,
                cwd="/",
                env=environment,
                timeout=limits.seconds,
            )
        except subprocess.TimeoutExpired:
            raise RackpulseError(f"the command was stopped at its limit of {limits.seconds:g} s") from None
        except OSError as error:
            raise BusyError(f"the command's process cannot be started: {describe(error)}") from None
        if output.tell() > limits.result_mb * 10**6:
            raise RackpulseError(f"the output is over {limits.result_mb} MB; narrow it, as with --limit")
        output.seek(0)
        stdout, stderr = to_text(output.read()), to_text(ended.stderr)
    if ended.returncode < 0 or "Traceback (most recent call last)" in stderr:
        log.warning("A command failed with status %s: %s", ended.returncode, stderr[-2000:])
        return {"status": 1, "stdout": "", "stderr": "Error: the command failed; see the dashboard's log\n"}
    return {"status": ended.returncode, "stdout": stdout, "stderr": stderr}
