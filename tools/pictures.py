"""Redraws the pictures in docs/pictures from `rackpulse demo`. Needs Chromium and the DejaVu fonts."""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright
from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

import rackpulse
from tools.local_kafka import free_port

PICTURES = Path(__file__).parent.parent / "docs" / "pictures"
_RACKPULSE = [sys.executable, "-m", "rackpulse"]
_WIDTH_PX, _COLUMNS = 1280, 120
_TIMEOUT_S = 180
_CHARTS_S = 3
"""The browser needs this long to draw the charts after a page's script has ended."""
_TERMINAL = """<meta charset="utf-8"><pre style="width: fit-content; margin: 0; padding: 1em;
color: {foreground}; background: {background}; font: 14px/1.3 'DejaVu Sans Mono', monospace">{code}</pre>"""


def main() -> None:
    if not (chromium := shutil.which("chromium")):
        sys.exit("The pictures need the program chromium.")
    PICTURES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as store, _demo(store) as address, sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=quiet)
        _draw_pages(browser, address, store)
        _draw_top(browser, store)
    print(f"Redrew {PICTURES}")


@contextmanager
def _demo(store: str) -> Iterator[str]:
    port = free_port()
    # Sample at the same interval as the history, so that the sparklines have no gaps.
    command = [*_RACKPULSE, "demo", "--interval=5", f"--port={port}", f"--data={store}"]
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


def _draw_pages(browser: Browser, address: str, store: str) -> None:
    page = browser.new_page()
    page.set_default_timeout(_TIMEOUT_S * 1000)
    hang_id = _past_hang(store)
    for name, route, awaited_text, height_px in [
        ("overview", "?metric=gpu_temperature", "All jobs", 1000),
        ("hang", f"alerts?alert={hang_id}", "What to do", 1000),
        ("efficiency", "efficiency?by=user&since=6h", "user03", 800),
    ]:
        page.set_viewport_size({"width": _WIDTH_PX, "height": height_px})
        page.goto(f"{address}/{route}")
        page.get_by_text(awaited_text).first.wait_for()
        page.locator('[data-test-script-state="notRunning"]').wait_for()
        page.wait_for_timeout(_CHARTS_S * 1000)
        _save(page.screenshot(), name)


def _past_hang(store: str) -> str:
    """The id of the hang in the demo's history, once all of that history is stored and summarised."""
    query = """
        select id from alerts join jobs using (job_id)
        where rule = 'job_hang' and alerts.state = 'resolved' and hung_s > 0
        and (select min(last_seen) from nodes) > now() - interval 30 seconds
        order by alerts.started_at
    """
    for _ in range(_TIMEOUT_S // 5):
        time.sleep(5)
        with rackpulse.connect(store) as views:
            if rows := views.sql(query).fetchall():
                return str(rows[0][0])
    sys.exit("The demo's history has no hang.")


def _draw_top(browser: Browser, store: str) -> None:
    frame = subprocess.check_output(
        [*_RACKPULSE, "top", "sim001", f"--data={store}", "--once"],
        env=os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "LC_ALL": "C.UTF-8", "COLUMNS": str(_COLUMNS)},
        encoding="utf-8",
    )
    console = Console(record=True, file=io.StringIO(), width=_COLUMNS)
    console.print(Text.from_ansi(frame.rstrip()))
    page = browser.new_page()
    page.set_content(console.export_html(theme=MONOKAI, code_format=_TERMINAL, inline_styles=True))
    _save(page.locator("pre").screenshot(), "top")


def _save(screenshot: bytes, name: str) -> None:
    """Save it with a palette of 256 colours, which makes the file much smaller."""
    picture = Image.open(io.BytesIO(screenshot)).convert("RGB")
    picture.quantize(method=Image.Quantize.FASTOCTREE).save(PICTURES / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
