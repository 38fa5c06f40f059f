"""Machines, processors and brokers that run for real, kept up as systemd would keep them."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress

from rackpulse.sinks.storage.store import EMPTY_FILE_KEY, Store
from rackpulse.system.addresses import Bucket
from tests.chaos import truth
from tests.chaos.brokers import Cluster
from tests.chaos.hosts import Host
from tests.support.disks import small_disk
from tests.support.programs import REPOSITORY, require, wait_until
from tests.support.samples import query
from tools.local_s3 import BUCKET, running_s3

_SETTINGS = f"""
interval = {truth.TICK_S}
alert_thresholds.resolve_after_s = 0
alert_rules.hot = {{ view = "gpu", condition = "temp_c > 90" }}
"""


class Service:
    def __init__(self, site, name, index, *arguments, host=None):
        self.host = host
        self.log = site.folder / f"{name}.log"
        self.environment, self.process, self.is_wanted = {}, None, True
        self._site = site
        self._command = [sys.executable, "-m", "tests.chaos.rigged", site.folder, index, *arguments]
        if host:
            self._command[:0] = host.inside
            self.environment = dict.fromkeys(
                ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_STATE_HOME"], str(site.folder)
            )

    def keep_up(self):
        if self.is_wanted and (self.process is None or self.process.poll() is not None):
            with self.log.open("a") as log:
                environment = os.environ | self._site.environment | self.environment
                command = list(map(str, self._command))
                self.process = subprocess.Popen(
                    command, cwd=REPOSITORY, env=environment, stdout=log, stderr=log
                )

    def end(self, number=signal.SIGKILL):
        if self.process:
            self.process.send_signal(number)
            self.process.wait(120)


class Machine(Service):
    def __init__(self, site, index, node, disk):
        self.index, self.node, self.disk, self.spool = index, node, disk, disk / f"spool-{index}"
        super().__init__(site, f"machine-{index}", index, "agent", "--node", node, "--spool", self.spool)
        self.conditions = {"boot": 0, "ahead_s": 0, "padding_kb": 0, "new_devices": 0, "cool_from": 10**9}
        self.set()
        self.exposed = []
        """The ranges of numbers that a fault was allowed to destroy."""
        self.new_streams = []
        """The ranges in each of which it may have moved to a recreated topic."""
        self.is_elsewhere = False
        """A node with a duplicate name that landed in another partition than the original."""

    def set(self, **conditions):
        self.conditions |= conditions
        scratch = self.log.with_suffix(".new")
        scratch.write_text(json.dumps(self.conditions))
        scratch.replace(self.log.with_suffix(".json"))

    def journal(self):
        return truth.read_journal(self.log.with_suffix(".journal"))

    def kafka_partition(self):
        with closing(sqlite3.connect(self.spool / "rackpulse.samples.sqlite")) as database:
            return database.execute("SELECT kafka_partition FROM nodes").fetchall()

    def count(self):
        return len(self.journal())


class Site(ExitStack):
    """Its store is a folder."""

    usual_processors = 2

    def __init__(self, folder, brokers, without=""):
        super().__init__()
        self.folder, self._broker_count, self._without = folder, brokers, without
        self.machines, self.processors = [], []
        self.junk, self.flooders, self.measures = [], set(), {}

    def open(self):
        self._settings = f"{_SETTINGS}partitions = {self.usual_processors}\n"
        (self.folder / "settings.toml").write_text(self._settings)
        self.store_disk = self.enter_context(small_disk(self.folder / "store-disk", 1000))
        self.spool_disk = self.enter_context(small_disk(self.folder / "spool-disk", 100))
        self.store = self._open_store()
        self.kafka = Cluster(self.folder, self._broker_count)
        self.callback(self.kafka.kill)
        self.callback(lambda: [one.end() for one in self.services])
        deaf = self.enter_context(socket.socket())
        deaf.bind(("127.0.0.1", 0))
        self.dead_end = f"127.0.0.1:{deaf.getsockname()[1]}"
        self.environment = {
            "RACKPULSE_CONFIG": str(self.folder / "settings.toml"),
            "RACKPULSE_KAFKA": self.kafka.address,
            "CHAOS_WITHOUT": self._without,
        }
        self.kafka.start()
        for node in ("n0", "n1", "n2"):
            self.add_machine(node)
        for _ in range(self.usual_processors):
            self.add_processor()
        self.catch_up()

    def _open_store(self):
        return Store(self.store_disk / "store")

    def _new_host(self, name):
        return None

    def _trap_folders(self):
        return [self.folder]

    @property
    def services(self):
        return [*self.machines, *self.processors]

    def add_machine(self, node):
        self.machines.append(Machine(self, len(self.machines), node, self.spool_disk))
        return self.machines[-1]

    def add_processor(self):
        name = f"processor-{len(self.processors)}"
        self.processors.append(
            Service(self, name, 0, "process", "--data", self.store, host=self._new_host(name))
        )

    def until(self, condition, timeout_s=240):
        def check():
            for service in self.services:
                service.keep_up()
            return condition() or time.sleep(0.2)

        return wait_until(check, timeout_s)

    def pass_time(self, seconds):
        end_s = time.monotonic() + seconds
        self.until(lambda: time.monotonic() >= end_s, seconds + 60)

    def take_samples(self, machine, count):
        goal = machine.count() + count
        self.until(lambda: machine.count() >= goal)

    def catch_up(self):
        """Wait until the store has a sample of each machine from after now, and give their numbers now."""
        counts = {one: one.count() for one in wanted(self.machines)}
        of_each = f"SELECT mem_used_bytes // {truth.PER_MACHINE}, max(mem_used_bytes) FROM gpu GROUP BY ALL"

        def has_all():
            time.sleep(0.5)
            stored = dict(query(self.store, of_each)) if self.store.storage.get(EMPTY_FILE_KEY) else {}
            marks = {one.index: one.index * truth.PER_MACHINE + count for one, count in counts.items()}
            return all(stored.get(index, -1) >= mark for index, mark in marks.items())

        self.until(has_all)
        return counts

    def spring(self, trap):
        paths = [folder / f"trap {trap}" for folder in self._trap_folders()]
        for path in paths:
            path.touch()
        self.until(lambda: not all(path.exists() for path in paths))
        for path in paths:
            path.unlink(missing_ok=True)

    @contextmanager
    def down(self, services, number=signal.SIGKILL):
        for service in services:
            service.is_wanted = False
            with suppress(AttributeError):  # It has yet to start.
                service.process.send_signal(number)
        for service in services:
            if service.process:
                service.process.wait(120)
        yield
        for service in services:
            service.is_wanted = True

    @contextmanager
    def exposing(self, machines):
        """What these take meanwhile may be destroyed, and nothing else."""
        firsts = self.catch_up()
        yield
        for machine in machines:
            machine.exposed.append(range(firsts[machine], machine.count() + 1))
        for _ in range(2):  # Until both checkpoints are past it.
            self.catch_up()

    @contextmanager
    def cut_off(self, machine, **environment):
        machine.environment = {"RACKPULSE_KAFKA": self.dead_end, **environment}
        machine.end(signal.SIGTERM)
        yield
        machine.environment = {}
        machine.end()


class BucketSite(Site):
    """Its store is a bucket. The processors share no folder, and `store_disk` holds their caches."""

    usual_processors = 3

    def _open_store(self):
        require("weed")
        self.s3 = self.enter_context(running_s3(self.folder))
        self._hosts = self.enter_context(ExitStack())
        return Store(Bucket(BUCKET, "store"))

    def _new_host(self, name):
        (disk := self.store_disk / name).mkdir()
        (disk / "settings.toml").write_text(self._settings + "cache_mb = 20\n")
        links = {"S3": [self.s3.port], "Kafka": self.kafka.ports}
        return self._hosts.enter_context(Host(disk, self.folder, links))

    def _trap_folders(self):
        return [self.folder, *(one.host.disk for one in self.processors)]


def wanted(services):
    return [one for one in services if one.is_wanted]
