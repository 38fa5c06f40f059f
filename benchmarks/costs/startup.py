"""How soon the commands that run on any node answer, and which heavy libraries they load."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.costs.trees import Node
from rackpulse.config.loading import without_settings

HEAVY = ("pyarrow", "duckdb", "streamlit")


class Start(NamedTuple):
    wall_s: float
    """The median, from the command's start to its end."""
    heavy_imports: list[str]


class StartupCosts(NamedTuple):
    help: Start
    top_once: Start
    """With 18 ports, 8 GPUs and 8 jobs. It includes the wait between the two samples that a rate needs."""


def measure(folder: Path, runs: int = 5) -> StartupCosts:
    node = Node(folder / "startup")
    node.add_gpus_and_jobs()
    environment = without_settings(os.environ) | node.environment
    commands = ["--help"], ["top", "--once", f"--root={node.root}"]
    return StartupCosts(*(_start(arguments, environment, runs) for arguments in commands))


def _start(arguments: list[str], environment: dict[str, str], runs: int) -> Start:
    def run(**variables: str) -> tuple[float, str]:
        command, began_s = [sys.executable, "-m", "rackpulse", *arguments], time.monotonic()
        done = subprocess.run(
            command, env=environment | variables, check=True, capture_output=True, text=True
        )
        return time.monotonic() - began_s, done.stderr

    # Children inherit the variable. This run is not timed, and warms the caches for those that are.
    _, listing = run(PYTHONPROFILEIMPORTTIME="1")
    imported = {line.rpartition("|")[2].strip() for line in listing.splitlines()}
    if "click" not in imported:
        raise RuntimeError("Python did not list its imports")
    return Start(median(run()[0] for _ in range(runs)), [name for name in HEAVY if name in imported])
