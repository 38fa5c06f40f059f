import os
import subprocess
import sys

import pytest

from rackpulse.producers.check_worker import noise


def test_efficiency_is_the_undisturbed_time_over_the_mean():
    assert noise.efficiency([10] * 100) == 1
    assert noise.efficiency([7] + [10] * 98 + [263]) == pytest.approx(10 / 12.5)


def test_a_process_that_shares_a_cpu_takes_half_of_it():
    cpus = os.sched_getaffinity(0)
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as hog:
        try:
            os.sched_setaffinity(hog.pid, [min(cpus)])
            lines = subprocess.check_output([sys.executable, "-m", noise.__name__, "0.3"]).split()
        finally:
            hog.kill()
    assert len(lines) == len(cpus)
    assert 0 < min(map(float, lines)) < 0.6
