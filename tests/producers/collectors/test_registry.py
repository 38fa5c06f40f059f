import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import REPOSITORY, insert_before
from tests.support.trees import write

pytestmark = pytest.mark.slow
GUIDE = (REPOSITORY / "docs/how-to/add-a-collector.md").read_text()
BLOCKS = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
HOST = {"proc/loadavg": "1 1 1 1/80 7"}
EXPLORED_MEMBER = """
from rackpulse.analysis.explore.metrics import all_metrics
print(all_metrics()["sockets.in_use"].member)"""


@pytest.fixture
def source(tmp_path):
    return shutil.copytree(REPOSITORY / "rackpulse", tmp_path / "rackpulse")


@pytest.fixture
def run(source):
    def run(*arguments):
        environment = os.environ | {"PYTHONPATH": str(source.parent)}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, cwd=source.parent, env=environment, text=True)

    return run


def ask(run, question):
    return json.loads(run("-m", "rackpulse", "sql", "--data", "store", "--format", "json", question))


def test_the_guides_collector_works_after_changing_three_files(source, run, tmp_path):
    field, module, its_import, entry = BLOCKS[:4]
    insert_before(source / "model/readings/host.py", "\n\ndef _transfer(", field)
    (source / "producers/collectors/files.py").write_text(module)
    insert_before(source / "producers/collectors/registry.py", "\n\ndef create_collectors(", its_import)
    insert_before(source / "producers/collectors/registry.py", "    ]\n", entry)
    root = write(tmp_path / "root", HOST | {"proc/sys/fs/file-nr": "1216\t0\t9999\n"})

    run("-m", "rackpulse", "up", "--no-dashboard", "--duration", "3", "--root", root, "--data", "store")
    question = "select max(open_files) as files, max(state) as state from cpu, source where source = 'files'"
    assert ask(run, question) == [{"files": 1216, "state": "ok"}]
    assert "measured: open_files, in cpu" in run("-m", "rackpulse", "doctor", "--root", root)


def test_the_guides_view_appears_in_an_existing_store_and_in_explore(source, run, store, tmp_path):
    reading, field, module = BLOCKS[4:]
    insert_before(source / "model/readings/host.py", "def _transfer(", reading)
    insert_before(source / "model/sample.py", "class View(", "from .readings.host import SocketReading\n")
    with (source / "model/sample.py").open("a") as sample:
        sample.write(field)
    (source / "producers/collectors/sockets.py").write_text(module)
    registry = source / "producers/collectors/registry.py"
    insert_before(registry, "def create_collectors(", "from .sockets import SocketCollector\n")
    insert_before(registry, "    ]\n", "        SocketCollector(settings),\n")
    sockstat = "sockets: used 90\nTCP: inuse 17 orphan 0 tw 2 alloc 19 mem 3\nUDP: inuse 4 mem 1\n"
    root = write(tmp_path / "root", HOST | {"proc/net/sockstat": sockstat})

    run("-m", "rackpulse", "up", "--no-dashboard", "--duration", "3", "--root", root, "--data", store.folder)
    for view in ("sockets", "sockets_1m", "sockets_1h"):
        rows = ask(run, f"select distinct protocol, in_use from {view} order by protocol")
        assert rows == [{"protocol": "TCP", "in_use": 17}, {"protocol": "UDP", "in_use": 4}]
    assert "measured: sockets: in_use" in run("-m", "rackpulse", "doctor", "--root", root)
    assert run("-c", EXPLORED_MEMBER) == "network protocol\n"
