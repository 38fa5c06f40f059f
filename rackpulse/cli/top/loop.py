"""Displays a feed: redrawn in place on a terminal, or frame after frame in a pipe."""

import asyncio
import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import aclosing, contextmanager
from datetime import UTC, datetime

from rich.console import Console
from rich.live import Live
from rich.text import Text

from rackpulse.analysis.recent import RecentRows
from rackpulse.cli.top.feeds import Feed
from rackpulse.cli.top.screen import Screen
from rackpulse.system.errors import RackpulseError

_MIN_WIDTH = 60


async def show(feed: Feed, stop: asyncio.Event, if_unknown: str, *, once: bool) -> None:
    console = Console(highlight=False)
    async with aclosing(feed):
        recent = await anext(feed, None)
        if recent is None:
            if stop.is_set():
                return
            raise RackpulseError(if_unknown)
        if once or not console.is_terminal or console.is_dumb_terminal:
            console.width = max(console.width, _MIN_WIDTH)
            console.print(_frame(console, recent, must_fit=False))
            while not once and (recent := await anext(feed, None)):
                console.print("", _frame(console, recent, must_fit=False))
            return
        with Live(console=console, screen=True, auto_refresh=False) as live, _stopping_on_q(stop):

            def redraw() -> None:
                if recent:
                    live.update(_frame(console, recent, must_fit=True), refresh=True)

            asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, redraw)
            while recent:
                redraw()
                recent = await anext(feed, None)


def _frame(console: Console, recent: RecentRows, *, must_fit: bool) -> Screen | Text:
    if console.width < _MIN_WIDTH:
        return Text(f"The terminal needs {_MIN_WIDTH} columns")
    # Python writes UTF-8 even in the C locale, so check the locale as well as the encoding.
    locale = os.environ.get("LC_ALL") or os.environ.get("LANG")
    is_ascii = console.options.ascii_only or locale in ("C", "POSIX")
    return Screen(recent, datetime.now(UTC), must_fit=must_fit, is_ascii=is_ascii)


@contextmanager
def _stopping_on_q(stop: asyncio.Event) -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return

    def read_keys() -> None:
        if (keys := os.read(0, 64)) == b"" or b"q" in keys.lower():
            stop.set()

    loop, modes = asyncio.get_running_loop(), termios.tcgetattr(0)
    tty.setcbreak(0)
    loop.add_reader(0, read_keys)
    try:
        yield
    finally:
        loop.remove_reader(0)
        termios.tcsetattr(0, termios.TCSAFLUSH, modes)
