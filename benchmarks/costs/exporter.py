"""Debian's node_exporter with its default collectors, on a made-up tree."""

import gzip
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import psutil

from tools.local_kafka import free_port, is_listening

PROGRAM = "prometheus-node-exporter"
_SENT = re.compile(r'^node_infiniband_port_data_transmitted_bytes_total\{device="(\w+)".* (\S+)$', re.M)


def version() -> str:
    told = subprocess.run([PROGRAM, "--version"], check=True, capture_output=True, text=True)
    return (told.stdout + told.stderr).split()[2]


def sent_bytes(page: str) -> dict[str, int]:
    """By adapter."""
    return {adapter: round(float(count)) for adapter, count in _SENT.findall(page)}


@contextmanager
def running(root: Path) -> Iterator[tuple[psutil.Process, Callable[[], str]]]:
    """Its process, and a function that scrapes it as Prometheus does: over one connection, with gzip."""
    port = free_port()
    command = [
        PROGRAM,
        f"--web.listen-address=127.0.0.1:{port}",
        f"--path.rootfs={root}",
        f"--path.procfs={root}/proc",
        f"--path.sysfs={root}/sys",
        # These, and the bus below, keep it from reading this machine beside the tree.
        f"--path.udev.data={root}/run/udev/data",
        f"--collector.textfile.directory={root}/dev",
        "--no-collector.netdev.netlink",
    ]
    environment = os.environ | {"DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={root}/run/dbus/system_bus_socket"}
    process = psutil.Popen(command, env=environment, stderr=subprocess.DEVNULL)
    try:
        while not is_listening(port):
            if process.poll() is not None:
                raise RuntimeError(f"{PROGRAM} did not start")
            time.sleep(0.05)
        with closing(HTTPConnection("127.0.0.1", port, timeout=30)) as connection:

            def scrape() -> str:
                connection.request("GET", "/metrics", headers={"Accept-Encoding": "gzip"})
                return gzip.decompress(connection.getresponse().read()).decode()

            yield process, scrape
    finally:
        process.terminate()
        process.wait()
