"""Kafka, Slurm, nodes and rackpulse's services, and what an operator does with them."""

import ctypes
import itertools
import json
import os
import signal
import subprocess
import threading
import time
import traceback
from contextlib import ExitStack, contextmanager

import psutil

from tests.chaos.audit import Audit
from tests.rehearsal.services import Clock, Service
from tests.rehearsal.topics import Topics
from tests.rehearsal.truth import Cause, Truth
from tests.support.nvml import compile_stand_in
from tests.support.programs import RACKPULSE, find_chromium, require
from tests.support.receivers import Hook
from tests.support.samples import query
from tests.support.slurm import Slurm
from tests.support.trees import write
from tools import local_kafka

KAFKA_PORT, DASHBOARD_PORT, STATUS_PORT = 9092, 8501, 9851
_MAX_CRASHES = 4
_SILENCE = f'silences = [{{ nodes = "{Slurm.node}", rules = ["oom_kill"] }}]\n'
"""Other programs share the real kernel, and may run out of memory at any time."""
_GREETINGS = {
    "agent": "Sampling",
    "process": "Storing into",
    "notify": "Delivering",
    "dashboard": "Dashboard: ",
    "status": "/metrics",
}


class AbortedError(Exception):
    """The rehearsal cannot go on. The audit has the reason."""


class Site(ExitStack):
    def __init__(self, folder, timeout_s, is_long):
        super().__init__()
        self.is_long = is_long
        """Whether there is time for many faults that last."""
        self.folder, self.store, self.timeout_s = folder, folder / "store", timeout_s
        self.audit, self.truth = Audit(), Truth()
        self.nodes, self.processors, self.services = {}, [], []
        self.notify = self.dashboard = None
        self.restart_lock = threading.Lock()
        """Held to restart the processors, or to keep them running."""
        self.settings = {
            "kafka": f"127.0.0.1:{KAFKA_PORT}",
            "slow_interval": 5,
            # Shorter than the defaults, so that alerts come and go within minutes.
            "alert_thresholds.resolve_after_s": 10,
            "alert_thresholds.quiet_after_s": 30,
            "alert_thresholds.port_down_s": 30,
            "alert_thresholds.idle_gpus_s": 30,
        }
        self._started_s = time.monotonic()
        self._aborted, self._growth_lock = threading.Event(), threading.Lock()

    def open(self):
        """All that is there before rackpulse: the machines, Slurm and a receiver of alerts."""
        require("java", "mvn")
        find_chromium()
        local_kafka.resolve_jars()
        (self.folder / "logs").mkdir()
        compile_stand_in(self.folder, "NEW")
        self.slurm = self.enter_context(Slurm())
        _join_network(self.slurm)
        self.hook = self.enter_context(Hook())
        self.settings |= {"receivers.oncall.kind": "webhook", "receivers.oncall.url": self.hook.url}
        self.topics = Topics(self.settings["kafka"])
        self.callback(lambda: [one.stop(self.timeout_s, signal.SIGKILL) for one in self.services])
        self.callback(self._aborted.set)
        self.in_background(self._keep_watch)

    @property
    def real_node(self):
        return self.nodes[self.slurm.node]

    def say(self, text):
        print(
            f"{time.strftime('%T')} {time.monotonic() - self._started_s:5.0f} s  {text}\n", end="", flush=True
        )

    def fail(self, kind, detail):
        self.say(f"FAILED, {kind}: {detail}")
        self.audit.expect_none(kind, [detail])

    def in_background(self, work):
        def guarded():
            try:
                work()
            except AbortedError:
                pass
            except Exception:
                if not self._aborted.is_set():
                    self.fail("errors in the rehearsal", traceback.format_exc())
                    self._aborted.set()

        (thread := threading.Thread(target=guarded, daemon=True)).start()
        return thread

    # Waiting

    def sleep(self, seconds):
        if self._aborted.wait(seconds):
            raise AbortedError

    def until(self, what, condition, every_s=0.5):
        """Whatever must happen is waited for, so a slow machine only makes the rehearsal longer."""
        deadline_s = time.monotonic() + self.timeout_s
        while not (value := condition()):
            if time.monotonic() > deadline_s:
                self.fail("things that never happened", what)
                break
            self.sleep(every_s)
        return value

    def until_sampled(self, node, what, matches, count=1):
        """Wait for samples that arrive from now on."""
        samples = self.topics.samples[node]
        start = len(samples)
        return self.until(
            f"{node} sends {what}",
            lambda: sum(bool(matches(one.message)) for one in samples[start:]) >= count,
        )

    def until_read(self, node, view, what, matches, count=1):
        """Wait for readings that are taken from now on."""
        now_us = time.monotonic() * 1e6

        def has_reading(sample):
            return any(one.monotonic_us > now_us and matches(one) for one in getattr(sample, view))

        return self.until_sampled(node, what, has_reading, count)

    def until_stored(self, store):
        """Wait until it has a later tick of every node."""
        later = f"SELECT node FROM source WHERE epoch(ts) BETWEEN {time.time()} AND epoch(now())"
        names = {(name,) for name in list(self.nodes)}
        self.until(f"{store} has new samples of every node", lambda: set(query(store, later)) >= names, 3)

    def query(self, text):
        return query(self.store, text)

    # Counters and causes

    def grow(self, *counters):
        self._until_counted(counters)
        for counter in counters:
            counter.is_growing = True
        self.truth.counters += counters

    def hold_still(self, *counters):
        with self._growth_lock:
            for counter in counters:
                counter.is_growing = False
        self._until_counted(counters)

    def _until_counted(self, counters):
        """Two readings each, since a source may note the time only after it has read."""

        def wait_for(counter):
            node, view, device, column, _ = counter.series

            def matches(reading):
                return (
                    getattr(reading, "device", None) == device and getattr(reading, counter.field) is not None
                )

            self.until_read(node, view, f"{column} of {device or view}", matches, 2)

        for thread in [self.in_background(lambda one=one: wait_for(one)) for one in counters]:
            thread.join()
        self.sleep(0)

    @contextmanager
    def causing(self, rule, **subject):
        """While in here, and for a while after, that alert is no false one."""
        self.truth.causes.append(cause := Cause(rule, subject, time.monotonic()))
        yield cause
        cause.until_s = time.monotonic()

    def until_raised(self, cause):
        self.until(f"{cause.rule} is raised for {cause.subject}", lambda: self._is_firing(cause), 1)
        self.audit.figures["alerts that had to be raised"] += 1

    def until_resolved(self, cause):
        self.until(f"{cause.rule} is resolved for {cause.subject}", lambda: not self._is_firing(cause), 1)

    def _is_firing(self, cause):
        return any(
            one.state == "firing" and cause.is_subject_of(one) for one in self.topics.episodes().values()
        )

    def _keep_watch(self):
        for step in itertools.count():
            times = psutil.cpu_times()
            busy_s = times.user + times.nice + times.system + times.irq + times.softirq
            self.truth.busy_s.append((time.monotonic(), busy_s))
            self.sleep(0.25)
            if step % 4:
                continue
            with self._growth_lock:
                for counter in self.truth.counters:
                    if counter.is_growing:
                        counter.growth += counter.advance()
            for service in self.services:
                if (status := service.revive()) is not None:
                    self.fail("processes that ended unasked", f"{service.name}, with status {status}")
            if self.audit.figures["processes that ended unasked"] >= _MAX_CRASHES:
                self._aborted.set()

    # What an operator does

    def configure(self, node=None):
        """Write the settings file of a node, or of the machine with the store."""
        folder, own = (node.folder, node.settings) if node else (self.folder, {"data": str(self.store)})
        lines = [f"{key} = {json.dumps(value)}\n" for key, value in (self.settings | own).items()]
        write(folder / "etc", {"rackpulse.toml": "".join(lines) + _SILENCE})

    def command(self, *arguments, node=None):
        """Run a command to its end, on a node or beside the store."""
        command, environment = self._invocation(arguments, node)
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=self.timeout_s
        )
        with (self.folder / "logs/commands.log").open("a") as log:
            print("$ rackpulse", *arguments, f"\n{result.stdout}{result.stderr}", file=log)
        return result

    def succeed(self, *arguments, node=None):
        result = self.command(*arguments, node=node)
        if result.returncode:
            self.fail("commands that failed", f"{arguments}: {result.stderr[-500:]}")
        return result.stdout

    def add_service(self, name, *arguments, node=None, clock=None):
        command, environment = self._invocation(arguments, node)
        environment |= clock.variables if clock else {}
        return self._add(name, command, _GREETINGS[arguments[0]], environment, clock)

    def add_kafka(self):
        extras = local_kafka.Extras(java_options=["-Xmx384m"])
        self._add("kafka", local_kafka.prepare(self.folder / "kafka", KAFKA_PORT, extras)).start()
        self.until("Kafka listens", lambda: local_kafka.is_listening(KAFKA_PORT))
        self.callback(self.in_background(self.topics.follow).join, 30)
        self.callback(self.topics.close)

    def add_processor(self):
        name = f"processor-{len(self.processors) + 1}"
        clock = Clock(self.folder / name)
        processor = self.add_service(name, "process", clock=clock)
        self.start(processor)
        self.processors.append(processor)

    def add_node(self, node):
        self.configure(node)
        self.succeed("doctor", node=node)
        if node.name != self.slurm.node:  # Slurm's own times would be wrong too.
            node.clock = Clock(node.folder)
        node.agent = self.add_service(f"agent-{node.name}", "agent", node=node, clock=node.clock)
        self.start(node.agent)
        self.nodes[node.name] = node

    def start(self, *services):
        counts = {one: one.output.count(one.greeting) for one in services}
        for service in services:
            service.start()
        for one, count in counts.items():
            self.until(
                f"{one.name} starts", lambda one=one, count=count: one.output.count(one.greeting) > count
            )

    def stop(self, service):
        if status := service.stop(self.timeout_s):
            self.fail("stops that failed", f"{service.name}, with status {status}")

    def restart_agent(self, node, **settings):
        node.settings |= settings
        self.configure(node)
        self.stop(node.agent)
        self.start(node.agent)

    def restart_processors(self):
        """One at a time, with the settings as they are now."""
        self.configure()
        with self.restart_lock:
            for processor in self.processors:
                self.stop(processor)
                self.start(processor)

    def _add(self, name, *details):
        self.services.append(Service(self.folder / f"logs/{name}.log", *details))
        return self.services[-1]

    def _invocation(self, arguments, node):
        folder = node.folder if node else self.folder
        command = [RACKPULSE, *map(str, arguments), "--config", str(folder / "etc/rackpulse.toml")]
        outside = self.slurm.environment.items()
        environment = {name: value for name, value in outside if not name.startswith("RACKPULSE_")}
        environment["NO_PROXY"] = "127.0.0.1"
        if node and node.gpus:
            environment |= {"LD_LIBRARY_PATH": str(self.folder), "STAND_IN_NVML": str(folder / "nvml")}
        is_real = node and node.name == self.slurm.node
        return [*self.slurm.inside, *command] if is_real else command, environment


def _join_network(slurm):
    """From here on this thread, and all that it starts, has Slurm's network and so ports of its own."""
    with (slurm.root.parent / "ns/net").open() as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
