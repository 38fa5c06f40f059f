"""Orderly shutdown: handles signals, and runs child processes that end with their parent."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from rackpulse.config.loading import without_settings
from rackpulse.config.settings import Settings
from rackpulse.system.children import end_with_parent
from rackpulse.system.errors import RackpulseError, without_bucket_keys
from rackpulse.system.launching import RACKPULSE

_CHILD_STOP_S = 10
T = TypeVar("T")


class ReportedByChildError(Exception):
    """A child process failed, and has already printed the reason."""


def run_until_stopped(service: Callable[[asyncio.Event], Awaitable[T]]) -> T:
    """Run the service with an event that Ctrl-C, SIGTERM and a closed terminal set."""

    async def run() -> T:
        stop = asyncio.Event()
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # It is ignored under nohup.
            numbers.append(signal.SIGHUP)
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        return await service(stop)

    return asyncio.run(run())


async def run_child(command: str, settings: Settings, stop: asyncio.Event) -> None:
    """Run `rackpulse COMMAND` until it ends or `stop` is set."""
    variables = settings.as_environment(with_login=command == "dashboard", with_kafka=command == "agent")
    inherited = without_settings(os.environ)
    child = await asyncio.create_subprocess_exec(
        *RACKPULSE,
        command,
        env=(without_bucket_keys(inherited) if command == "agent" else inherited) | variables,
        stdin=asyncio.subprocess.DEVNULL,
        process_group=0,  # Only the parent gets Ctrl-C, and it stops the parts in order.
        preexec_fn=lambda: end_with_parent(signal.SIGTERM),
    )
    ended, stopping = asyncio.create_task(child.wait()), asyncio.create_task(stop.wait())
    try:
        await asyncio.wait([ended, stopping], return_when=asyncio.FIRST_COMPLETED)
    finally:
        stopping.cancel()
        for number in (signal.SIGTERM, signal.SIGKILL):
            if not ended.done():
                with suppress(ProcessLookupError):
                    child.send_signal(number)
                await asyncio.wait([ended], timeout=_CHILD_STOP_S)
    if child.returncode == 1:
        raise ReportedByChildError
    if child.returncode and not stop.is_set():
        raise RackpulseError(f"the {command} ended unexpectedly, with status {child.returncode}")
