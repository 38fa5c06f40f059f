"""What the agent and a processor cost, and how soon a sample reaches SQL. See docs/performance.md."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from rackpulse.model.catalogue import FAMILIES
from rackpulse.simulator.cluster import build_cluster
from rackpulse.sinks.compaction import compact_once
from rackpulse.sinks.store import Store
from rackpulse.sinks.table import list_files
from rackpulse.sinks.views import connect_views
from rackpulse.stream.spool import Spool
from tools.local_kafka import free_port

RACKPULSE = [sys.executable, "-m", "rackpulse"]
NODES, TICKS = 128, 900
WATCH_S = 60
DEMO_NODES = 16


def backlog(folder: Path) -> None:
    start_us = 1_800_000_000 * 10**6
    nodes = build_cluster(NODES, seed=0, boot_us=start_us)
    values = 0
    with Spool(folder / "spool", "writer", limit_bytes=10**10) as spool:
        for tick in range(1, TICKS + 1):
            samples = [node.sample(start_us + tick * 10**6, 1000) for node in nodes]
            spool.append_samples(samples)
            values += sum(
                isinstance(getattr(reading, name), int)
                for sample in samples
                for family in FAMILIES
                for reading in getattr(sample, family.name)
                for name in family.stored.keys() - family.device_keys
            )
        process = ["process", f"--spool={spool.folder}", f"--data={folder}", "--duration=0"]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        while spool.waiting():  # One run drains for a limited time.
            subprocess.run([*RACKPULSE, *process], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_s = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    size_bytes = 0
    for table in Store(folder).open_tables().values():
        while compact_once(table):
            pass
        size_bytes += sum(file.size_bytes for file in list_files(table.snapshot))
    print(f"  {values / cpu_s / 1e6:.1f} million values stored per CPU-second, start-up included")
    print(f"  {after.ru_maxrss / 1024:.0f} MiB peak resident memory")
    print(f"  {size_bytes / values:.2f} bytes per value on disk, windows included")


def demo(folder: Path) -> None:
    def has_history() -> bool:
        with connect_views(folder, ["nodes"]) as connection:
            history = "SELECT count(*) FROM nodes WHERE last_seen - first_seen >= INTERVAL 3 HOURS"
            return connection.sql(history).fetchall() == [(DEMO_NODES,)]

    started_s = time.monotonic()
    command = [*RACKPULSE, "demo", f"--data={folder}", f"--port={free_port()}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as running:
        try:
            assert running.stdout and running.stdout.readline()  # The dashboard's address.
            while not has_history():
                time.sleep(0.5)
            print(f"  the dashboard and all history are ready after {time.monotonic() - started_s:.0f} s")
        finally:
            running.terminate()


def live(folder: Path) -> None:
    def newest_sample_s() -> float | None:
        with connect_views(folder, ["cpu"]) as connection:
            [(newest_s,)] = connection.sql("SELECT max(epoch(ts)) FROM cpu").fetchall()
        return newest_s and float(newest_s)

    def cpu_s(process: psutil.Process) -> float:
        return sum(process.cpu_times()[:4])

    Store(folder).prepare()
    up = psutil.Popen([*RACKPULSE, "up", "--no-dashboard", f"--data={folder}"], stderr=subprocess.DEVNULL)
    try:
        time.sleep(30)  # Past start-up, and the first tries to find a GPU.
        parts = {"agent": up.children()[0], "processor": up}
        before_s = {name: cpu_s(part) for name, part in parts.items()}
        started_s, delay_s = time.monotonic(), 0.0
        while time.monotonic() - started_s < WATCH_S:
            newest_s = newest_sample_s() or 0
            delay_s = max(delay_s, time.time() - newest_s)
            time.sleep(0.5)
        for name, part in parts.items():
            share = (cpu_s(part) - before_s[name]) / (time.monotonic() - started_s)
            print(f"  {name}: {share:.2%} of a core, {part.memory_info().rss / 2**20:.0f} MiB resident")
        print(f"  the newest sample in SQL was never older than {delay_s:.1f} s")
    finally:
        up.terminate()
        up.wait()


def main() -> None:
    for title, measure in [
        (f"A backlog of {TICKS} samples from each of {NODES} simulated nodes", backlog),
        (f"`rackpulse demo`, with its {DEMO_NODES} nodes", demo),
        (f"This machine under `rackpulse up`, for {WATCH_S} s", live),
    ]:
        print(title, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))


if __name__ == "__main__":
    main()
