import subprocess
import sys

import pytest

_MISSED_THE_TARGET = 3


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_every_address_shows_data_on_a_small_store(pytestconfig):
    command = [sys.executable, "-m", "benchmarks.pages", "--racks=1", "--history=0.1", "--runs=1"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=False)
    assert done.returncode in (0, _MISSED_THE_TARGET), done.stderr
    assert "8 in nodes" in done.stdout and "/sql: link errors of the month" in done.stdout
