"""Trees of files: made-up /proc and /sys, and archived ones."""

import tarfile

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.producers.collectors.registry import create_collectors
from rackpulse.producers.runtime.guard import GuardedReader

PORT = "sys/class/infiniband/mlx5_0/ports/1"


def write(root, files):
    """Each file changes at once, as the kernel's do."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(".new")
        scratch.write_text(str(content))
        scratch.replace(path)
    return root


def unpack_archive(path, folder, filter_name):
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, filter_name, None)  # Debian 12's Python has no filters.
        archive.extractall(folder)
    return folder


def rdma_port(root, adapter="mlx5_0", **counters):
    port = PORT.replace("mlx5_0", adapter)
    files = {f"{port}/counters/{name}": f"{value}\n" for name, value in counters.items()}
    return write(root, {f"{port}/state": "4: ACTIVE\n", f"{port}/rate": "400 Gb/sec (4X NDR)\n"} | files)


def refuse(path):
    """Make the file answer EINVAL."""
    path.unlink(missing_ok=True)
    path.symlink_to("/sys/class/net/lo/speed")


def link(root, name, target):
    (root / target).mkdir(parents=True, exist_ok=True)
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).symlink_to(root / target)


def program(folder, monkeypatch, name, script):
    """Puts a shell script first on the path."""
    path = write(folder / "bin", {name: f"#!/bin/sh\n{script}\n"}) / name
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=":")


def errors(collector):
    return [str(error) for error in collector.health.errors]


def collector_names(without=()):
    return tuple(one.name for one in create_collectors(AgentSettings()) if one.name not in without)


class TickedCollector(GuardedReader):
    """Reads a collector one tick at a time, and waits as long as the sampler would."""

    def __init__(self, collector, interval_s):
        super().__init__(collector.read, interval_s)
        self.collector = collector

    def collect(self):
        self.start()
        return self.take(0.8 * self.interval_s)

    def sample(self, **readings):
        """Return a sample with these readings, and with what the collector adds to them."""
        sample = Sample(node="n", ts_us=0, tick_ms=1, boot_id="", **readings)
        self.collector.add(sample, self.collect())
        return sample


def guarded(collector_class, root, **settings):
    """Wrap a collector as the agent does. The long interval keeps a busy machine from looking hung."""
    return TickedCollector(collector_class(AgentSettings(root=root, **settings)), interval_s=8)


def by_device(readings):
    return {(one.device, one.port) if one.port else one.device: one for one in readings}
