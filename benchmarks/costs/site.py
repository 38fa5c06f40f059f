"""A broker and processors on loopback, and what the kernel has charged them."""

import asyncio
import os
import re
import resource
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import psutil

from rackpulse.config.kafka import KafkaSettings
from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.views.create import connect_views
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import create_missing_topics
from rackpulse.system.addresses import Bucket
from tools import local_kafka

PARTITIONS = KafkaSettings().partitions
_PATIENCE_S = 1200
_BROKER = local_kafka.Extras(
    # The optimising compiler, as at a site. The tests do without it, to start sooner.
    java_options=["-XX:TieredStopAtLevel=4", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
)


def cpu_s(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:4]))


def peak_bytes(process: psutil.Process) -> int:
    [kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(kib) * 1024


class Site(ExitStack):
    def __init__(self, folder: Path, bucket: Bucket | None = None, port: int | None = None) -> None:
        """With the `port` of another site's broker, both store the same messages."""
        super().__init__()
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.store = folder, Store(bucket or folder / "store")
        self.port = port or local_kafka.free_port()
        self.brokers = Brokers(f"127.0.0.1:{self.port}")
        self._checkpoints = Checkpoints(self.store.storage)
        self.processors: list[psutil.Process] = []

    def start_broker(self) -> None:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))  # A socket for each node.
        self.broker = self._kept(local_kafka.start(self.folder / "kafka", self.port, _BROKER))
        asyncio.run(create_missing_topics(self.brokers, PARTITIONS))
        time.sleep(2)  # Until the partitions have their leader.

    def start_processors(self, count: int) -> None:
        """Returns once they have shared out the partitions."""
        command = [sys.executable, "-m", "rackpulse", "process", f"--kafka={self.brokers}"]
        for number in range(count):
            own_cache = os.environ | {"XDG_CACHE_HOME": str(self.folder / f"cache-{number}")}
            with self._log(number).open("w") as log:
                process = subprocess.Popen([*command, f"--data={self.store}"], stderr=log, env=own_cache)
            self.processors.append(self._kept(process))
        deadline_s = time.monotonic() + _PATIENCE_S
        while not all(owned := self.owned_partitions()) or sum(owned) != PARTITIONS:
            self._check(deadline_s)

    def owned_partitions(self) -> list[int]:
        """By processor."""
        logs = (self._log(number).read_text() for number in range(len(self.processors)))
        return [len(re.findall(r"\d+", ["", *re.findall(r"partitions: (.*)", log)][-1])) for log in logs]

    def stored_messages(self) -> int:
        return sum(
            int(files[0].key.split("/")[-1].split(".")[0]) for files in self._checkpoints.files().values()
        )

    def wait_until_stored(self, messages: int) -> None:
        deadline_s = time.monotonic() + _PATIENCE_S
        while self.stored_messages() < messages:
            self._check(deadline_s)

    def check_rows(self, samples: int) -> None:
        with connect_views(self.store.data, ["cpu", "cpu_1m", "cpu_1h"]) as connection:
            for view, count in [("cpu", "count(*)"), ("cpu_1m", "sum(samples)"), ("cpu_1h", "sum(samples)")]:
                if (found := connection.sql(f"SELECT {count} FROM {view}").fetchall()) != [(samples,)]:
                    raise RuntimeError(f"{view} has {found[0][0]:,} of {samples:,} samples")

    def _check(self, deadline_s: float) -> None:
        time.sleep(0.5)
        if time.monotonic() > deadline_s or any(
            one.status() == psutil.STATUS_ZOMBIE for one in self.processors
        ):
            raise RuntimeError(f"a processor has ended or is stuck: {self._log(0).read_text()[-2000:]}")

    def _log(self, number: int) -> Path:
        return self.folder / f"processor-{number}.log"

    def _kept(self, process: subprocess.Popen[bytes]) -> psutil.Process:
        self.enter_context(process)
        self.callback(process.kill)
        return psutil.Process(process.pid)
