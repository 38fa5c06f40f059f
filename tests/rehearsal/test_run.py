import subprocess
import sys

import pytest

from tests.support.programs import REPOSITORY, find_chromium, require
from tests.support.slurm import require_slurm

pytestmark = pytest.mark.slow


@pytest.mark.timeout(1800)
@pytest.mark.long
def test_a_short_rehearsal_passes(tmp_path):
    """In a process of its own, since it moves into Slurm's network."""
    require("java", "mvn", "cc", "faketime")
    find_chromium()
    require_slurm()
    command = [sys.executable, "-m", "tests.rehearsal", "--minutes", "0", "--keep", tmp_path / "site"]
    with subprocess.Popen(command, cwd=REPOSITORY) as rehearsal:
        try:
            assert rehearsal.wait() == 0
        finally:
            rehearsal.terminate()  # It then ends all that it has started.
