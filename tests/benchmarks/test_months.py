import os
import subprocess
import sys

import pytest

from tests.support.programs import require


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_files_and_logs_stop_growing_and_no_query_fails(pytestconfig):
    require("faketime")
    tiers = {f"RACKPULSE_KEEP_{tier}_DAYS": "1" for tier in ("RAW", "MINUTES", "LOGS")}
    command = [sys.executable, "-m", "benchmarks.months", "--days=5", "--step-hours=4"]
    done = subprocess.run(
        command, cwd=pytestconfig.rootpath, env=os.environ | tiers, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    names, _, *days = (line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line[:1] == "|")
    third, _, last = (
        {name: int(cell.replace(",", "")) for name, cell in zip(names, day, strict=True)} for day in days[2:]
    )
    for name in ("Live files: raw", "Live files: minutes"):
        assert last[name] == third[name]
    # Without the vacuum or the clean-up, each of the 30 flushes would leave one in each of 18 tables.
    assert max(last["Files on disk"], last["Log entries"]) < 30 * 18
