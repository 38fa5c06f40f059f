"""The rules of docs/how-to/add-a-rule.md work as it says."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.programs import REPOSITORY, insert_before

pytestmark = pytest.mark.slow
GUIDE = (REPOSITORY / "docs/how-to/add-a-rule.md").read_text()
NAME, THRESHOLD, FUNCTION, PLAIN, TRIGGERED, TEST, OF_HOST, HOST_RULE = re.findall(
    r"```python\n(.*?)```", GUIDE, re.DOTALL
)
TEST_OF_HOST = """
def test_high_load():
    calm, busy = ({"cpu": {"load1_milli": load}} for load in (4000, 2_000_000))
    raised = alerts(story({0: calm, 100: busy}, until=200))
    assert [(one.rule, one.device, one.state) for one in raised] == [("high_load", None, "firing")]
"""


@pytest.mark.parametrize("gpu_rule", [PLAIN, TRIGGERED], ids=["plain", "triggered"])
def test_the_guides_rules_fire(gpu_rule, tmp_path):
    source = shutil.copytree(REPOSITORY / "rackpulse", tmp_path / "rackpulse")
    gpus, hosts = (source / f"processors/rules/node/{name}.py" for name in ("gpus", "hosts"))
    insert_before(source / "model/rules.py", '    "xid": ', NAME + '"high_load": RuleInfo("node", "Load"),\n')
    insert_before(
        source / "config/alerts.py", "    thermal_s: ", f"    {THRESHOLD}    high_load_s: Seconds = 60\n"
    )
    insert_before(gpus, "GPU_RULES = ", "from .rule import is_at_least\n" + FUNCTION)
    insert_before(gpus, 'NodeRule("gpu_lost"', gpu_rule)
    insert_before(hosts, "HOST_RULES = ", OF_HOST)
    hosts.write_text(hosts.read_text().replace("RuleGroup(CPU, [", f"RuleGroup(CPU, [{HOST_RULE}"))

    program = "from tests.support.node_rules import alerts, episode, story\n" + TEST + TEST_OF_HOST
    program += "test_hot_memory_warns_after_a_minute(), test_high_load()"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [tmp_path, REPOSITORY]))}
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, env=environment, check=True)
