"""Runs the checks that a node must pass before it returns: `rackpulse health`, then the site's own."""

import math
import os
import secrets
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, Protocol

from rackpulse.config.loading import without_settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model.jobs.node_states import HEALTH_LOG
from rackpulse.operations.schedulers import Schedulers
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import describe, repeated_after_damage, without_bucket_keys
from rackpulse.system.launching import RACKPULSE, SSH, command_on, for_node, split_command
from rackpulse.system.logs import log
from rackpulse.system.text import to_text

_HEALTH_TIMEOUT_S = 60
_AGENT_TIMEOUT_S, _AGENT_POLL_S = 90, 1
_TAIL_BYTES, _MAX_OUTCOME_CHARACTERS = 4096, 400


class CheckResult(NamedTuple):
    name: str
    has_passed: bool
    outcome: str


class NodeChecks(Protocol):
    @property
    def need_idle_node(self) -> bool:
        """Whether they would disturb a job that still runs."""

    def run(self, node: str, repaired_s_ago: float | None) -> Iterator[CheckResult]:
        """Run each check when its result is asked for. Xids from before a repair do not count."""


class CommandChecks:
    """Implements `NodeChecks`. Commands come from the settings, and only a host name is put into them."""

    def __init__(self, settings: CurrentSettings, schedulers: Schedulers) -> None:
        self._settings, self._schedulers = settings, schedulers
        self.stop = threading.Event()
        """Set it to end the checks that are running, as failed."""

    @property
    def need_idle_node(self) -> bool:
        return bool(self._settings.get().drain.checks)

    def run(self, node: str, repaired_s_ago: float | None) -> Iterator[CheckResult]:
        repaired_s = None if repaired_s_ago is None else time.monotonic() - repaired_s_ago
        yield self._health(node, repaired_s)
        checks = self._settings.get().drain.checks
        for name, check in checks.items():
            words = split_command(check.command, name)
            command = self._on_node(node, words) if check.on_node else for_node(words, node)
            yield self._run(name, command, check.timeout_s)
        if checks:  # Their load may have brought out a fault.
            yield self._health(node, repaired_s)

    def _health(self, node: str, repaired_s: float | None) -> CheckResult:
        settings, file = self._settings.get(), self._settings.file
        # The time is given as an age, since the node's clock may be wrong.
        age_s = math.inf if repaired_s is None else max(time.monotonic() - repaired_s, 0)
        repaired = f"{age_s:.1f}s" if age_s < settings.alerts.thresholds.xid_quiet_s else None
        if settings.drain.health:
            command = split_command(settings.drain.health, "health")
        elif send := self._schedulers.health_requester(node):
            answer = self._ask_agent(send, node, repaired)
            return CheckResult("health", answer.startswith("fit:"), answer[:_MAX_OUTCOME_CHARACTERS])
        else:
            command = [*RACKPULSE, "health", *(["--config", str(file.absolute())] if file else [])]
        command += ["--repaired", repaired] if repaired else []
        return self._run("health", self._on_node(node, command), _HEALTH_TIMEOUT_S)

    def _ask_agent(self, send: Callable[[str, str], None], node: str, repaired: str | None) -> str:
        """Get the line of `rackpulse health` from a Kubernetes node's agent, without a shell on the node.

        `send` puts the request in an annotation on the node, and the answer reaches the store as a log line.
        """
        request_id, deadline_s = secrets.token_hex(8), time.monotonic() + _AGENT_TIMEOUT_S
        data = self._settings.get().data
        send(node, f"{request_id} {repaired or ''}".strip())
        while time.monotonic() < deadline_s and not self.stop.wait(_AGENT_POLL_S):
            if answer := _stored_answer(data, node, request_id):
                return answer
        return f"cannot tell: its agent's answer did not reach the store in {_AGENT_TIMEOUT_S} s"

    def _on_node(self, node: str, command: Sequence[str]) -> list[str]:
        settings = self._settings.get()
        launcher = settings.drain.launcher
        if launcher == "ssh":
            launcher = "" if node == settings.agent.node else SSH
        return command_on(node, split_command(launcher, "the launcher"), command)

    def _run(self, name: str, command: Sequence[str], timeout_s: float) -> CheckResult:
        log.info("Running the check %s, for up to %g s", name, timeout_s)
        with tempfile.TemporaryFile() as output:
            try:
                process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    env=without_bucket_keys(without_settings(os.environ)),
                    start_new_session=True,
                )
            except OSError as error:
                return CheckResult(name, False, f"cannot run {command[0]}: {describe(error)}")
            status = self._wait(process, time.monotonic() + timeout_s)
            output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
            last_line = to_text(output.read()).strip().rpartition("\n")[2][:_MAX_OUTCOME_CHARACTERS]
        if status is None:
            outcome = "it was stopped" if self.stop.is_set() else f"no result in {timeout_s:g} s"
        else:
            outcome = f"{last_line} (exit status {status})".strip() if status or not last_line else last_line
        return CheckResult(name, status == 0, outcome)

    def _wait(self, process: subprocess.Popen[bytes], deadline_s: float) -> int | None:
        """Return the exit status. If there is none in time, end the process and all that it has started."""
        try:
            while process.poll() is None and time.monotonic() < deadline_s and not self.stop.wait(0.05):
                pass
            return process.poll()
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait(1)  # One that is stuck in a driver survives even this.


@repeated_after_damage
def _stored_answer(data: StoreAddress, node: str, request_id: str) -> str | None:
    query = """SELECT line FROM logs
        WHERE ts > now() - INTERVAL 5 HOURS AND node = ? AND log = ? AND starts_with(line, ?)"""
    with opened_views(data, ["logs"]) as connection:
        found = connection.execute(query, [node, HEALTH_LOG, request_id]).fetchone()
    return found[0].removeprefix(request_id).strip() if found else None
