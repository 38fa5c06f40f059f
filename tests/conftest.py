import asyncio
import gc
import inspect
import json
import os
import shutil
import sys
import uuid
from pathlib import Path

import pytest

from rackpulse.processors.failures import Failures
from rackpulse.sinks.storage.identity import STORE_FORMAT
from rackpulse.sinks.storage.store import Store
from rackpulse.system.addresses import Bucket
from tests.support.kafka import Broker
from tests.support.network import PrivateNetwork
from tests.support.nvml import StandInNvml, compile_stand_in
from tests.support.programs import Programs, require
from tests.support.s3_proxy import FaultyProxy
from tests.support.slurm import Slurm
from tests.support.tables import SPEC
from tests.support.trees import unpack_archive
from tools.local_s3 import BUCKET, S3Server

CAPTURES = Path(__file__).parents[2] / "shared" / "samples"
MAIN_MODULE = sys.modules["__main__"]
SLOW_FIXTURES = {"_broker", "_s3", "_slurm", "network", "page", "programs"}
# Tests with the same one of these run in one worker. They share a costly set-up or, on a `fabric`, would
# disturb each other's measurements. Groups start first, so the short tests are left to fill the end of a run.
GROUPING_FIXTURES = {"_broker", "_slurm", "explored_dashboard", "fabric", "select", "wheel"}


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite tests/end_to_end/golden.txt")


def pytest_configure():
    # In each program that imports NumPy, idle BLAS threads would spin for a tenth of a second.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(50_000)  # Python's default has a worker search its large heap for cycles too often.


def captured(name):
    if not (CAPTURES / name).exists():
        pytest.skip(f"the captures are not part of the repository, and {CAPTURES / name} is absent")
    return CAPTURES / name


@pytest.fixture(autouse=True)
def _isolated_settings(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("RACKPULSE_", "AWS_"))]:
        monkeypatch.delenv(name)
    # With no key and no role to ask for, an s3:// address is refused before any request is made.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg-state"))


@pytest.fixture(autouse=True)
def _main_module(monkeypatch):
    """Streamlit's AppTest leaves its page as `__main__`, which a spawned process would then run."""
    monkeypatch.setitem(sys.modules, "__main__", MAIN_MODULE)


@pytest.fixture(autouse=True)
def _contained_errors(request, monkeypatch):
    """A processor goes on after a bug in a rule or in maintenance, and so a test would not notice it."""
    errors, report = [], Failures.report
    monkeypatch.setattr(Failures, "report", lambda *given: (errors.append(given[-1]), report(*given)))
    yield
    if errors and not request.node.get_closest_marker("contains_errors"):
        raise errors[0]


@pytest.fixture(scope="session")
def _empty_store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("empty-store")
    Store(folder).prepare()
    return folder


@pytest.fixture
def store(_empty_store, tmp_path):
    """A copy with an id of its own, which is quicker than preparing each."""
    folder = shutil.copytree(_empty_store, tmp_path / "store")
    (folder / "store.json").write_text(json.dumps({"format": STORE_FORMAT, "id": uuid.uuid4().hex[:16]}))
    return Store(folder)


@pytest.fixture
def table_folder(tmp_path):
    """The empty folder of a table of numbers."""
    (tmp_path / SPEC.key).mkdir(parents=True)
    return tmp_path / SPEC.key


@pytest.fixture
def s3(_s3, tmp_path, monkeypatch):
    """Real SeaweedFS. This process and its children have its key, and an empty cache."""
    for name, value in _s3.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return _s3


@pytest.fixture(scope="session")
def _s3(tmp_path_factory):
    require("weed")
    server = S3Server(tmp_path_factory.mktemp("s3"))
    server.start()
    yield server
    server.kill()


@pytest.fixture
def bucket(s3):
    """An unused prefix of a bucket."""
    return Bucket(BUCKET, f"tests/{uuid.uuid4().hex[:8]}")


@pytest.fixture
def bucket_store(bucket):
    store = Store(bucket)
    store.prepare()
    return store


@pytest.fixture(params=["store", pytest.param("bucket_store", marks=pytest.mark.slow)])
def any_store(request):
    """Runs the test on a folder and on a bucket."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def proxy(s3, monkeypatch):
    """Stands between the clients and the S3 server. Ask for it before `bucket_store`."""
    with FaultyProxy(s3.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture
def programs(tmp_path):
    with Programs(tmp_path) as programs:
        yield programs


@pytest.fixture
def capture(tmp_path):
    """Unpacks a tree that was captured on real hardware."""

    def unpack(name):
        return unpack_archive(captured(name), tmp_path / "capture", "tar_filter")

    return unpack


@pytest.fixture(scope="session")
def _broker(tmp_path_factory):
    require("java", "mvn")
    broker = Broker(tmp_path_factory.mktemp("kafka"))
    broker.start()
    yield broker
    broker.kill()


@pytest.fixture
def broker(_broker):
    """Real Kafka, without topics."""
    _broker.start()
    _broker.delete_topics()
    return _broker


@pytest.fixture(scope="session")
def _slurm():
    with Slurm() as slurm:
        yield slurm


@pytest.fixture
def slurm(_slurm):
    """Real Slurm, with an idle node."""
    logged = len(_slurm.log)
    yield _slurm
    print(_slurm.log[logged:])
    _slurm.reset()


@pytest.fixture
def network():
    with PrivateNetwork() as network:
        yield network


@pytest.fixture(scope="session")
def _nvml_builds(tmp_path_factory):
    return {age: compile_stand_in(tmp_path_factory.mktemp("nvml"), age) for age in ("NEW", "OLD")}


@pytest.fixture
def nvml(_nvml_builds, tmp_path, monkeypatch):
    """Child processes find the stand-in as libnvidia-ml.so.1."""
    return StandInNvml(tmp_path / "nvml", _nvml_builds, monkeypatch)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the tests that need a service as slow, and group those that belong in one worker."""
    # The rehearsal takes minutes, so it starts early.
    items.sort(key=lambda item: "rehearsal/test_run" not in item.nodeid)
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
        if shared := GROUPING_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group(min(shared)))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Run `async def` tests."""
    if not inspect.iscoroutinefunction(pyfuncitem.obj):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    asyncio.run(pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True
