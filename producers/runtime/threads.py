"""Threads that are used again. Unlike an executor's, one that hangs does not keep the process from ending."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_Inbox = SimpleQueue[Callable[[], None]]
_idle: list[_Inbox] = []


def run_in_background(function: Callable[[], None]) -> None:
    """It never waits for another function. Raises RuntimeError if it needs a new thread and gets none."""
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = SimpleQueue()
        threading.Thread(target=_work, args=[inbox], daemon=True).start()
    inbox.put(function)


def _work(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
        _idle.append(inbox)
