"""The real perftest, over loopback. Scripts stand in only for one that misbehaves."""

import asyncio
import os
import re
import resource
import socket
import subprocess
from pathlib import Path

import psutil
import pytest
from msgspec.structs import replace

from rackpulse.producers.check_worker import perftest
from rackpulse.producers.check_worker.orders import Perftest
from tests.support import verbs
from tests.support.programs import is_running, require
from tests.support.trees import program, write

pytestmark = pytest.mark.slow

SERVER = Perftest("bandwidth", "made_up_0", 1, server=None, port=0, seconds=1, timeout_s=60, options=())
CLIENT = replace(SERVER, server="127.0.0.1")
NO_DEVICE = "Unable to find the Infiniband/RoCE device"
each_test = pytest.mark.parametrize("test", ["bandwidth", "latency"])


def running():
    children = psutil.Process().children(recursive=True)
    return [one for one in children if is_running(one) and one.name().startswith(("ib_write", "sleep"))]


@pytest.fixture(autouse=True)
def _leaves_no_process():
    require("ib_write_bw", "ib_write_lat")
    before = running()
    yield
    assert running() == before


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return verbs.compile_stand_in(tmp_path_factory.mktemp("verbs"))


@pytest.fixture
def stand_in(library, tmp_path, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("RACKPULSE_ROOT", str(verbs.adapter(tmp_path, SERVER.adapter, 390)))


@pytest.fixture
def pair(stand_in, tmp_path):
    """Measures between two adapters."""

    async def measure(client_gbps=390, server_gbps=390, **changes):
        verbs.adapter(tmp_path, "made_up_0", server_gbps)
        verbs.adapter(tmp_path, "made_up_1", client_gbps)
        server, port = await perftest.serve(replace(SERVER, **changes), tmp_path)
        order = replace(CLIENT, adapter="made_up_1", **changes | {"port": port})
        try:
            return await perftest.measure(order, tmp_path)
        finally:
            await asyncio.gather(server.output(1), return_exceptions=True)

    return measure


@pytest.fixture
def locked_memory():
    """Sets the soft limit."""
    limits = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    yield lambda soft_bytes: resource.setrlimit(resource.RLIMIT_MEMLOCK, (soft_bytes, limits[1]))
    resource.setrlimit(resource.RLIMIT_MEMLOCK, limits)


def limit_locked_memory(folder, monkeypatch, kibibytes):
    """A hard limit cannot be raised again, so a script sets it."""
    script = f'ulimit -l {kibibytes}; PATH="{os.environ["PATH"]}" exec ib_write_bw "$@"'
    program(folder, monkeypatch, "ib_write_bw", script)


@each_test
@pytest.mark.parametrize("order", [SERVER, CLIENT], ids=["server", "client"])
def test_perftest_accepts_our_arguments_and_looks_for_the_adapter(test, order):
    def complaint(*options):
        command = perftest.command(replace(order, test=test, options=options), 18515)
        return subprocess.run(command, capture_output=True, text=True).stderr

    assert NO_DEVICE in complaint()
    assert NO_DEVICE not in complaint("--no-such-option")
    assert NO_DEVICE not in complaint("--duration=2", "--margin=1")


@each_test
def test_every_option_is_in_the_help(test):
    """Since perftest would also accept the start of another option's name."""
    name, *words = perftest.command(replace(SERVER, test=test), 18515)
    text = subprocess.run([name, "--help"], capture_output=True, text=True).stdout
    assert {word.partition("=")[0] for word in words} <= set(re.findall(r"--[\w-]+", text))


@pytest.mark.parametrize(("client_gbps", "server_gbps"), [(390, 100), (25, 390)])
async def test_bandwidth_is_that_of_the_slower_end(pair, client_gbps, server_gbps):
    assert await pair(client_gbps, server_gbps) == pytest.approx(min(client_gbps, server_gbps), rel=0.1)


async def test_latency_is_half_a_round_trip(pair):
    assert await pair(test="latency") == pytest.approx(verbs.LATENCY_US, rel=0.2)


async def test_a_set_port_serves_one_test_after_another(pair):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(OSError, match=f"cannot listen on port {port}: Address already in use"):
            await pair(port=port)
    assert await pair(port=port)
    assert await pair(port=port, test="latency")


async def test_a_broken_link_gives_the_status_of_the_write(pair):
    with pytest.raises(OSError, match=r"ib_write_bw: Completion with error at client; Failed status 12"):
        await pair(server_gbps=0)


async def test_a_link_that_completes_nothing_gives_no_value(pair):
    with pytest.raises(OSError, match="ib_write_bw moved no data"):
        await pair(server_gbps=0.001)


@pytest.mark.parametrize("option", ["--bidirectional", "--size=524288", "--ib-dev=made_up_0"])
async def test_options_cannot_pass_another_test_off_as_ours(pair, option):
    with pytest.raises(OSError, match="check_perftest_options changes the adapter, size or direction"):
        await pair(options=(option,))


async def test_options_may_tune_the_test(pair):
    assert await pair(options=("-x", "3", "--tclass=96")) == pytest.approx(390, rel=0.1)


async def test_rdma_cm_is_refused(pair):
    with pytest.raises(OSError, match="check_perftest_options has -R"):
        await pair(options=("-R",))


async def test_half_the_usual_limit_on_locked_memory_is_enough(pair, tmp_path, monkeypatch):
    limit_locked_memory(tmp_path, monkeypatch, 4096)
    assert await pair()


async def test_too_little_locked_memory_is_named(pair, tmp_path, monkeypatch):
    limit_locked_memory(tmp_path, monkeypatch, 64)
    with pytest.raises(OSError, match=r"Couldn't allocate MR.*ulimit -l"):
        await pair()


async def test_a_soft_limit_on_locked_memory_is_raised(pair, locked_memory):
    locked_memory(64 << 10)
    assert await pair()


async def test_it_runs_on_the_cpus_next_to_the_adapter(stand_in, tmp_path):
    cpu = max(os.sched_getaffinity(0))
    write(
        tmp_path, {f"sys/class/infiniband/{SERVER.adapter}/device/local_cpus": f"00000000,{1 << cpu:08x}\n"}
    )
    server, _ = await perftest.serve(SERVER, tmp_path)
    affinities = [one.cpu_affinity() for one in running() if one.name() == "ib_write_bw"]
    with pytest.raises(TimeoutError):
        await server.output(0)
    assert affinities == [[cpu]]


async def test_a_server_that_dies_gives_its_complaint():
    with pytest.raises(OSError, match=f"ib_write_bw: .*{NO_DEVICE}"):
        await perftest.serve(SERVER, Path("/"))


@pytest.mark.parametrize(
    ("script", "timeout_s", "error"),
    [
        ("exec sleep 600", 0.2, "ib_write_bw did not listen within 0.2 s"),
        ("exit 0", 60, "ib_write_bw ended before it listened"),
        ("exit 7", 60, "ib_write_bw: it ended with status 7"),
        ("kill -9 $$", 60, "ib_write_bw: it was killed by signal 9"),
    ],
)
async def test_a_server_that_never_listens(tmp_path, monkeypatch, script, timeout_s, error):
    program(tmp_path, monkeypatch, "ib_write_bw", script)
    with pytest.raises(OSError, match=error):
        await perftest.serve(replace(SERVER, timeout_s=timeout_s), tmp_path)


async def test_a_client_whose_server_is_silent_is_ended(stand_in, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(OSError, match=r"not end in 1\.2 s"):
        await perftest.measure(replace(CLIENT, port=silent.getsockname()[1], timeout_s=0.2), tmp_path)


async def test_a_client_that_prints_no_table_gives_no_value(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "ib_write_bw", "echo 390.0")
    with pytest.raises(OSError, match="ib_write_bw: perftest's output has no row of results"):
        await perftest.measure(CLIENT, tmp_path)
