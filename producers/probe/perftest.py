"""Runs perftest on one RDMA port."""

import asyncio
import math
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from rackpulse.model.perftest import results
from rackpulse.producers.probe.orders import Perftest
from rackpulse.producers.probe.programs import Program

PROGRAMS = {"bandwidth": "ib_write_bw", "latency": "ib_write_lat"}
SIZES_BYTES = {"bandwidth": 1 << 20, "latency": 2}
_QUEUE_PAIRS, _EXCHANGES = 4, 10_000


def is_installed() -> bool:
    return all(map(shutil.which, PROGRAMS.values()))


def command(order: Perftest, port: int) -> list[str]:
    """Both ends need the same options."""
    words = [PROGRAMS[order.test], f"--ib-dev={order.adapter}", f"--ib-port={order.adapter_port}"]
    words += [f"--port={port}", f"--size={SIZES_BYTES[order.test]}", "--CPU-freq"]
    if order.test == "bandwidth":
        words += [
            f"--qp={_QUEUE_PAIRS}",
            f"--duration={math.ceil(order.seconds)}",
            "--margin=0",
            "--report_gbits",
        ]
    else:
        words += [f"--iters={_EXCHANGES}"]
    return [*words, *order.options, *([order.server] if order.server else [])]


async def serve(order: Perftest, root: Path) -> tuple[Program, int]:
    """Give the server and its port once it listens: a client tries only once."""
    port = order.port or _free_port()
    server = await Program.start(command(order, port), _local_cpus(root, order.adapter))
    deadline_s = asyncio.get_running_loop().time() + order.timeout_s
    while not _is_listening(port):
        if server.has_ended or asyncio.get_running_loop().time() > deadline_s:
            with suppress(TimeoutError):
                await server.output(0)
            raise OSError(f"{PROGRAMS[order.test]} did not listen within {order.timeout_s:g} s")
        await asyncio.sleep(0.02)
    return server, port


async def measure(order: Perftest, root: Path) -> float:
    client = await Program.start(command(order, order.port), _local_cpus(root, order.adapter))
    output = await client.output(math.ceil(order.seconds) + order.timeout_s)
    found = [one.value for one in results(output.splitlines()) if one.test == order.test]
    if not found or not found[-1]:
        raise OSError(f"{PROGRAMS[order.test]} moved no data")
    return found[-1]


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def _is_listening(port: int) -> bool:
    """Asked of the kernel, since the server would take a trial connection for its client."""
    for table in Path("/proc/self/net").glob("tcp*"):
        for _, local, _, state, *_ in map(str.split, table.read_text().splitlines()):
            if state == "0A" and local.endswith(f":{port:04X}"):
                return True
    return False


def _local_cpus(root: Path, adapter: str) -> set[int]:
    """From the other socket, a sound adapter is slower."""
    with suppress(OSError, ValueError):
        mask = int(
            (root / f"sys/class/infiniband/{adapter}/device/local_cpus").read_text().replace(",", ""), 16
        )
        return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
    return set()
