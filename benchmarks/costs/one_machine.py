"""What `rackpulse up` costs on this machine, and how soon the demo is ready."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.costs.site import cpu_s
from rackpulse.sinks.views.create import connect_views
from tools.local_kafka import free_port

_RACKPULSE = [sys.executable, "-m", "rackpulse"]
_WARM_UP_S, _WATCH_S = 30, 60
_DEMO_NODES = 16


class Use(NamedTuple):
    cores: float
    resident_bytes: int


def measure_up(folder: Path) -> dict[str, Use]:
    up = psutil.Popen([*_RACKPULSE, "up", "--no-dashboard", f"--data={folder}"], stderr=subprocess.DEVNULL)
    try:
        time.sleep(_WARM_UP_S)  # Past start-up, and the first tries to find a GPU.
        parts = {"agent": up.children()[0], "processor": up}
        before_s = {name: cpu_s(part) for name, part in parts.items()}
        time.sleep(_WATCH_S)
        return {
            name: Use((cpu_s(part) - before_s[name]) / _WATCH_S, part.memory_info().rss)
            for name, part in parts.items()
        }
    finally:
        up.terminate()
        up.wait()


def measure_demo_s(folder: Path) -> float:
    """Until the dashboard answers and all history is in SQL."""

    def has_history() -> bool:
        with connect_views(folder, ["nodes"]) as connection:
            history = "SELECT count(*) FROM nodes WHERE last_seen - first_seen >= INTERVAL 3 HOURS"
            return connection.sql(history).fetchall() == [(_DEMO_NODES,)]

    started_s = time.monotonic()
    command = [*_RACKPULSE, "demo", f"--data={folder}", f"--port={free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        try:
            assert running.stdout and running.stdout.readline()  # The dashboard's address.
            while not has_history():
                time.sleep(0.5)
            return time.monotonic() - started_s
        finally:
            running.terminate()
