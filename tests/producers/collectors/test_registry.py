import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import REPOSITORY
from tests.support.trees import write

pytestmark = pytest.mark.slow


def insert_before(path, marker, text):
    assert path.read_text().count(marker) == 1, f"{path.name} has changed, and the guide may have to follow"
    path.write_text(path.read_text().replace(marker, text + marker))


def test_the_guides_collector_works_after_changing_three_files(tmp_path):
    guide = (REPOSITORY / "docs/how-to/add-a-collector.md").read_text()
    field, module, its_import, entry = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    source = shutil.copytree(REPOSITORY / "rackpulse", tmp_path / "rackpulse")
    insert_before(source / "model/readings/host.py", "\n\ndef _transfer(", field)
    (source / "producers/collectors/files.py").write_text(module)
    insert_before(source / "producers/collectors/registry.py", "\n\ndef create_collectors(", its_import)
    insert_before(source / "producers/collectors/registry.py", "    ]\n", entry)
    root = write(
        tmp_path / "root", {"proc/loadavg": "1 1 1 1/80 7", "proc/sys/fs/file-nr": "1216\t0\t9999\n"}
    )

    def run(*arguments):
        command = [sys.executable, "-m", "rackpulse", *arguments]
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    run("up", "--no-dashboard", "--duration", "3", "--root", root, "--data", "store")
    question = "select max(open_files) as files, max(state) as state from cpu, source where source = 'files'"
    rows = json.loads(run("sql", "--data", "store", "--format", "json", question))
    assert rows == [{"files": 1216, "state": "ok"}]
    assert "measured: open_files, in cpu" in run("doctor", "--root", root)
