"""Shows a check's progress: as a bar in a terminal, and otherwise as occasional log lines."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console

from rackpulse.fabric_check.progress import Progress
from rackpulse.presentation.formatting import duration_s
from rackpulse.system.logs import log, printable

_LINE_EVERY_S = 10
_FIRST_LINES = 3


@contextmanager
def shown_progress() -> Iterator[Progress]:
    console = Console(stderr=True)
    columns = bars.SpinnerColumn(), bars.BarColumn(), bars.TextColumn("{task.description}", markup=False)
    bar = bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task_id, logged_s = bar.add_task("", total=None), -math.inf

    def show(task: str, done: int, total: int, left_s: float | None) -> None:
        nonlocal logged_s
        text = printable(task) + ("" if left_s is None else f"; about {duration_s(left_s)} left")
        if console.is_terminal:
            bar.update(task_id, description=text, completed=done, total=total or None)
        elif done < _FIRST_LINES or time.monotonic() - logged_s >= _LINE_EVERY_S:
            logged_s = time.monotonic()
            log.info("%s", text)

    bar.start()
    try:
        yield Progress(show)
    finally:
        with suppress(OSError):  # The terminal may have closed, and the results must still be stored.
            bar.stop()
