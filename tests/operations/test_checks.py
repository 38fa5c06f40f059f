import time
from types import SimpleNamespace

import psutil
import pytest

from rackpulse.config.drain import DrainSettings, NodeCheck
from rackpulse.config.settings import Settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model import LogLine
from rackpulse.model.jobs.node_states import HEALTH_LOG
from rackpulse.operations.checks import CommandChecks
from rackpulse.operations.schedulers import Schedulers
from rackpulse.system.errors import RackpulseError
from tests.support.programs import is_running, wait_until
from tests.support.samples import START, ingest, sample
from tests.support.trees import program


def results(node="n1", repaired_s_ago=None, **settings):
    current = CurrentSettings(
        Settings.from_keys(node="n1", drain=DrainSettings(**{"health": "echo fit"} | settings))
    )
    checks = CommandChecks(current, Schedulers(with_kubernetes=False))
    return list(checks.run(node, repaired_s_ago))


def test_health_comes_first_and_last_and_overlooks_xids_from_before_a_repair():
    checks = {"diag": NodeCheck("sh -c 'echo first; echo last; exit 4'"), "absent": NodeCheck("/no/such")}
    first, *own, last = results(repaired_s_ago=30, checks=checks)
    assert first.outcome.startswith("fit --repaired 30.") and last.name == "health"
    assert own == [
        ("diag", False, "last (exit status 4)"),
        ("absent", False, "cannot run /no/such: No such file or directory"),
    ]


def test_another_node_is_reached_by_ssh_unless_the_check_runs_here(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "ssh", 'echo ssh "$@"')
    health, local, _ = results("n2", checks={"pair": NodeCheck("echo {node},spare", on_node=False)})
    assert health.outcome.startswith("ssh ") and health.outcome.endswith("n2 echo fit")
    assert local.outcome == "n2,spare"


@pytest.mark.parametrize("node", ["n1;reboot", "$(reboot)", "-oProxyCommand=reboot", "n1 n2"])
def test_a_name_that_is_no_host_name_is_put_in_no_command(node):
    with pytest.raises(RackpulseError):
        results(node, launcher="echo {node}")


def test_a_check_past_its_deadline_fails_and_leaves_no_process(tmp_path):
    hangs = NodeCheck(f"sh -c 'sleep 600 & echo $! > {tmp_path}/pid; wait'", timeout_s=1)
    assert results(checks={"diag": hangs})[1] == ("diag", False, "no result in 1 s")
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not psutil.pid_exists(pid) or not is_running(psutil.Process(pid)))


@pytest.mark.parametrize(("line", "has_passed"), [("fit: no fault", True), ("unfit: GPU 0 is lost", False)])
def test_a_kubernetes_nodes_health_is_its_agents_answer_in_the_store(store, line, has_passed):
    def answer(node, request):
        now_s = round(time.time() - START.timestamp())
        answered = sample(now_s, node)
        answered.logs = [LogLine(answered.ts_us, HEALTH_LOG, f"{request} {line}")]
        ingest(store, answered)

    kubernetes = SimpleNamespace(health_requester=lambda node: answer)
    checks = CommandChecks(CurrentSettings(Settings(data=store.data)), kubernetes)
    assert list(checks.run("k1", None)) == [("health", has_passed, line)]
