"""Runs perftest on one RDMA port."""

import asyncio
import math
import shutil
import socket
from contextlib import suppress
from pathlib import Path

from rackpulse.model.perftest import results
from rackpulse.producers.check_worker.orders import Perftest
from rackpulse.producers.check_worker.programs import Program
from rackpulse.producers.host.sysfs import read_text
from rackpulse.system.errors import describe

PROGRAMS = {"bandwidth": "ib_write_bw", "latency": "ib_write_lat"}
# perftest locks twice this for each queue pair, and many systems let a user lock only 8 MiB.
SIZES_BYTES = {"bandwidth": 256 << 10, "latency": 2}
_QUEUE_PAIRS, _EXCHANGES = 4, 10_000
_RDMA_CM = {"-R", "--rdma_cm", "-z", "--com_rdma_cm"}
_HINTS = {"Couldn't create IB resources": "is the limit on locked memory (ulimit -l) under 4 MiB?"}
ABOUT_OPTIONS = ("check_perftest_options", "Parser function")
# Error messages that blame the node, and say nothing about a link.
ABOUT_THE_NODE = (*_HINTS, "Unable to find the Infiniband", "cannot listen", "could not time")


def is_installed() -> bool:
    return all(map(shutil.which, PROGRAMS.values()))


def command(order: Perftest, port: int) -> list[str]:
    """Build the command line. The server and the client need the same options."""
    words = [PROGRAMS[order.test], f"--ib-dev={order.adapter}", f"--ib-port={order.adapter_port}"]
    words += [f"--port={port}", f"--size={SIZES_BYTES[order.test]}", "--CPU-freq"]
    if order.test == "bandwidth":
        words += [f"--qp={_QUEUE_PAIRS}", f"--duration={math.ceil(order.seconds)}"]
        words += ["--margin=0", "--report_gbits"]
    else:
        words += [f"--iters={_EXCHANGES}"]
    return [*words, *order.options, *([order.server] if order.server else [])]


async def serve(order: Perftest, root: Path) -> tuple[Program, int]:
    """Return the server and its port once it listens, since a client tries to connect only once."""
    if refused := _RDMA_CM.intersection(order.options):
        raise OSError(f"check_perftest_options has {min(refused)}, which picks the adapter by its address")
    port = _free_port(order.port)
    server = await _start(order, port, root)
    deadline_s = asyncio.get_running_loop().time() + order.timeout_s
    while not _is_listening(port):
        if server.has_ended or asyncio.get_running_loop().time() > deadline_s:
            with suppress(TimeoutError):
                await server.output(0)
                raise OSError(f"{PROGRAMS[order.test]} ended before it listened")
            raise OSError(f"{PROGRAMS[order.test]} did not listen within {order.timeout_s:g} s")
        await asyncio.sleep(0.02)
    return server, port


async def measure(order: Perftest, root: Path) -> float:
    """Return the bandwidth in Gb/s or the latency in microseconds. Raises OSError."""
    name, client = PROGRAMS[order.test], await _start(order, order.port, root)
    output = await client.output(math.ceil(order.seconds) + order.timeout_s)
    try:
        found = results(output.splitlines())
    except ValueError as error:
        raise OSError(f"{name}: {error}") from None
    # The operator's options come last and override ours, but the value is stored as that of our test.
    asked = (order.test, order.adapter, SIZES_BYTES[order.test], 1)
    if [(one.test, one.device, one.size_bytes, one.directions) for one in found] != [asked]:
        raise OSError(f"check_perftest_options changes the adapter, size or direction of {name}")
    if not found[0].value:
        is_untimed = found[0].details.get("iterations")
        raise OSError(f"{name} could not time the CPU's clock" if is_untimed else f"{name} moved no data")
    return found[0].value


async def _start(order: Perftest, port: int, root: Path) -> Program:
    return await Program.start(command(order, port), _local_cpus(root, order.adapter), _HINTS)


def _free_port(wanted: int) -> int:
    """Check that the port is free, or pick one for 0. Another program there would pass for our server."""
    try:
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, bool(wanted))  # As perftest does.
            probe.bind(("", wanted))
            return int(probe.getsockname()[1])
    except OSError as error:
        raise OSError(f"perftest cannot listen on port {wanted}: {describe(error)}") from None


def _is_listening(port: int) -> bool:
    """Ask the kernel, since the server would mistake a trial connection for its client."""
    for table in Path("/proc/self/net").glob("tcp*"):
        for _, local, _, state, *_ in map(str.split, read_text(table).splitlines()):
            if state == "0A" and local.endswith(f":{port:04X}"):
                return True
    return False


def _local_cpus(root: Path, adapter: str) -> set[int]:
    """Return the CPUs next to the adapter. From the other socket, even a healthy adapter is slower."""
    with suppress(OSError, ValueError):
        mask = int(read_text(root / f"sys/class/infiniband/{adapter}/device/local_cpus").replace(",", ""), 16)
        return {cpu for cpu in range(mask.bit_length()) if mask >> cpu & 1}
    return set()
