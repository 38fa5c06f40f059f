"""Redraws the pictures in docs/pictures from `rackpulse demo`. Needs Chromium and the DejaVu fonts."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from tools.local_kafka import free_port

PICTURES = Path(__file__).parent.parent / "docs" / "pictures"
_RACKPULSE = [sys.executable, "-m", "rackpulse"]
_NODES, _WIDTH_PX, _COLUMNS = 32, 1440, 120
_PATIENCE_MS = 180_000
_TERMINAL = """<meta charset="utf-8"><pre style="width: fit-content; margin: 0; padding: 1em;
color: {foreground}; background: {background}; font: 14px/1.3 'DejaVu Sans Mono', monospace">{code}</pre>"""


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("The pictures need the program chromium.")
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as store, _demo(store) as address, sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        _draw_overview(browser, address, PICTURES / "overview.png")
        _draw_top(browser, store, PICTURES / "top.png")
    print(f"Redrew {PICTURES}")


@contextmanager
def _demo(store: str) -> Iterator[str]:
    port = free_port()
    # At the interval of its history, or the sparklines would have gaps for a minute.
    command = [*_RACKPULSE, "demo", f"--nodes={_NODES}", "--interval=5", f"--port={port}", f"--data={store}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as demo:
        try:
            for line in demo.stdout or ():
                print(line, end="")
                if "Dashboard:" in line:
                    break
            else:
                sys.exit("The demo did not start.")
            yield f"http://127.0.0.1:{port}"
        finally:
            demo.terminate()
            demo.communicate()


def _draw_overview(browser: Browser, address: str, picture: Path) -> None:
    page = browser.new_page(viewport={"width": _WIDTH_PX, "height": 600})
    page.set_default_timeout(_PATIENCE_MS)
    page.goto(f"{address}/?metric=gpu_temperature")
    page.get_by_text("none is silent").wait_for()  # The history is stored first.
    page.reload()
    page.get_by_role("link", name="All jobs").wait_for()
    page.locator('[data-test-script-state="notRunning"]').wait_for()
    height_px = page.get_by_test_id("stMain").evaluate("main => main.scrollHeight")
    page.set_viewport_size({"width": _WIDTH_PX, "height": height_px})
    page.screenshot(path=picture)


def _draw_top(browser: Browser, store: str, picture: Path) -> None:
    frame = subprocess.check_output(
        [*_RACKPULSE, "top", "sim001", f"--data={store}", "--once"],
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "LC_ALL": "C.UTF-8", "COLUMNS": str(_COLUMNS)},
        encoding="utf-8",
    )
    console = Console(record=True, file=io.StringIO(), width=_COLUMNS)
    console.print(Text.from_ansi(frame.rstrip()))
    page = browser.new_page(device_scale_factor=1.5)
    page.set_content(console.export_html(theme=MONOKAI, code_format=_TERMINAL, inline_styles=True))
    page.locator("pre").screenshot(path=picture)


if __name__ == "__main__":
    main()
