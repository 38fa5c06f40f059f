"""Each command of docs/tutorial.md prints what the page shows below it."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.programs import RACKPULSE, REPOSITORY, wait_until
from tests.support.samples import query

pytestmark = pytest.mark.slow

PLACEHOLDER = r"[A-Z]+_ID"


def normalised(text):
    """The text without blank lines, tables' rules and the spaces that align columns."""
    return "\n".join(" ".join(line.split()) for line in text.splitlines() if line.strip(" ─")) + "\n"


def pattern_of(shown):
    """`...` matches any text in a line, or any lines if it stands alone. A placeholder captures an id."""
    lines = (
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r"\n"
        for line in normalised(shown).splitlines()
    )
    return re.compile("^" + re.sub(PLACEHOLDER, r"(?P<\g<0>>\\w+)", "".join(lines)), re.MULTILINE)


def has_history(store, started_s):
    """Whether the history is stored, and its hang has been added to the job's summary."""
    time.sleep(2)  # Leave the CPU to the demo.
    return (
        (store / "rackpulse.duckdb").exists()
        and query(store, f"select 1 from nodes where epoch(last_seen) >= {started_s}")
        and query(store, "select 1 from jobs where hung_s > 0 and state <> 'RUNNING'")
    )


def test_the_commands_print_what_the_tutorial_shows(programs, tmp_path):
    page = (REPOSITORY / "docs/tutorial.md").read_text(encoding="utf-8")
    (_, start), (_, exports), *blocks = re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL)
    assert [language for language, _ in blocks] == ["sh", "text"] * (len(blocks) // 2) and blocks
    path = f"{Path(RACKPULSE).parent}:{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": str(tmp_path), "PATH": path, "COLUMNS": "120"}}

    # This is what `make demo` runs once it has installed rackpulse.
    [arguments] = re.findall(r'^make demo ARGS="(.*)"$', start)
    started_s = time.time()
    demo = programs.start("sh", "-c", f"exec rackpulse demo {arguments} --no-dashboard", **options)
    wait_until(lambda: demo.poll() is not None or has_history(tmp_path / "rackpulse-demo", started_s), 240)
    demo.interrupt()

    ids = {}
    for (_, command), (_, shown) in zip(blocks[::2], blocks[1::2], strict=True):
        script = exports + re.sub(PLACEHOLDER, lambda name: ids[name[0]], command)
        printed = subprocess.check_output(["bash", "-c", script], encoding="utf-8", **options)
        found = pattern_of(shown).search(normalised(printed))
        assert found, f"{command}printed\n{printed}but the tutorial shows\n{shown}"
        ids.update(found.groupdict())
