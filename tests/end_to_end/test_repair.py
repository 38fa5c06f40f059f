"""From a fault to the node's return, under real Slurm."""

import json
import subprocess
import time
from datetime import datetime

import pytest

from tests.support.jobs import rows
from tests.support.programs import RACKPULSE, REPOSITORY, wait_until
from tests.support.trees import write

SETTINGS = """
node = "node1"
data = "{folder}/store"
root = "{folder}/root"
interval = 0.5
slow_interval = 1
slurm_interval = 1

[drain]
rules = ["xid"]
dry_run = false
checks.diag = {{ command = "grep -x good {folder}/diag", timeout_s = 30 }}
"""
AWKWARD = "$(touch hit); `touch hit` ' \" State=DOWN"


class Operator:
    """Runs commands on the node, with the site's settings."""

    def __init__(self, slurm, folder):
        self._slurm, self.folder, self.data = slurm, folder, folder / "store"
        self.config = write(folder, {"site.toml": SETTINGS.format(folder=folder)}) / "site.toml"
        write(folder, {"root/proc/loadavg": "1 1 1", "root/dev/kmsg": "", "diag": "bad"})

    def command(self, *arguments):
        return [*self._slurm.inside, RACKPULSE, *arguments, "--config", str(self.config)]

    def __call__(self, *arguments, status=0):
        options = {"env": self._slurm.environment, "cwd": self.folder, "timeout": 120}
        result = subprocess.run(self.command(*arguments), capture_output=True, text=True, **options)
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    def kinds(self):
        return [row["kind"] for row in rows(self.data, "from actions order by number")]


@pytest.fixture
def operator(slurm, tmp_path):
    return Operator(slurm, tmp_path)


def test_an_xid_drains_the_node_and_it_returns_after_a_repair(slurm, operator, nvml, programs):
    data = operator.data
    up = programs.start(*operator.command("up", "--slurm", "--no-dashboard"), env=slurm.environment)
    up.wait_for("Sampling")
    programs.start(*operator.command("notify"), env=slurm.environment).wait_for("Delivering")
    job_id = slurm.sbatch("until [ -e finish ]; do sleep 0.1; done", "--qos=normal")
    wait_until(lambda: rows(data, "from node_states where state in ('mixed', 'allocated')"))

    failed_s = time.time()
    nvml.xid(1, 48)
    wait_until(lambda: slurm.node_state()[0] == "draining")
    [alert] = wait_until(lambda: rows(data, "from alerts where rule = 'xid'"))
    assert slurm.node_state()[1] == f"rackpulse: xid alert {alert['id'][:8]} (rackpulse)"
    waiting_id = slurm.sbatch("true", "--time=7")
    [waiting] = wait_until(lambda: rows(data, "from pending_jobs"))
    assert (waiting["job_id"], waiting["user"], waiting["time_limit_s"]) == (waiting_id, "root", 420)
    assert "jobs still run on it" in operator("undrain", "node1", status=1)
    (slurm.folder / "jobs/finish").touch()
    slurm.wait_for(job_id, "COMPLETED")

    assert "covers 1 firing alert" in operator("silence", "add", "--nodes", "node1", "--reason", "ticket 7")
    wait_until(lambda: rows(data, "from alerts where silenced and silence_reason = 'ticket 7'"))
    repaired_s = time.time()
    operator("repair", "node1", "--note", "swapped GPU 1")
    repaired_s = (repaired_s, time.time())
    wait_until(lambda: rows(data, "from alerts where rule = 'xid' and state = 'resolved'"))

    assert "the check diag has failed" in operator("undrain", "node1", status=1)
    assert (slurm.node_state()[0], slurm.state(waiting_id)) == ("drained", "PENDING")
    write(operator.folder, {"diag": "good"})
    back_s = time.time()
    operator("undrain", "node1")
    back_s = (back_s, time.time())
    slurm.wait_for(waiting_id, "COMPLETED")
    wait_until(lambda: rows(data, "from node_states where state = 'idle' and until is null"))
    wait_until(lambda: not rows(data, "from pending_jobs"))
    up.interrupt()

    checked = ["checking", "check_passed"]
    assert operator.kinds() == [
        *("drain", "not_undrained", "silence", "repair"),
        *(*checked, "check_failed", "not_undrained"),
        *(*checked, "check_passed", "check_passed", "undrain"),
    ]
    [incident] = json.loads(operator("reliability", "--format", "json"))["incidents"]
    assert (incident["cause"], incident["failed_gpus"]) == ("GPU memory", {"GPU-1": "GPU memory"})
    assert (incident["repair_note"], incident["stopped_jobs"], incident["gpus"]) == ("swapped GPU 1", [], 2)
    started_s = datetime.fromisoformat(incident["started_at"]).timestamp()
    assert failed_s - 0.5 <= started_s <= failed_s + 5
    assert repaired_s[0] - 1 <= started_s + incident["repair_hours"] * 3600 <= repaired_s[1] + 1
    assert back_s[0] <= started_s + incident["down_hours"] * 3600 <= back_s[1]
    assert incident["down_gpu_hours"] == pytest.approx(2 * incident["down_hours"])


def test_an_administrators_drain_is_left_alone(slurm, operator, nvml, programs):
    slurm.run("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=new BIOS | mine")
    up = programs.start(*operator.command("up", "--slurm", "--no-dashboard"), env=slurm.environment)
    up.wait_for("Sampling")
    programs.start(*operator.command("notify"), env=slurm.environment).wait_for("Delivering")
    nvml.xid(0, 79)
    wait_until(lambda: operator.kinds() == ["not_drained"])
    assert "by root: new BIOS | mine" in operator("drain", "node1", "--reason", "ours", status=1)
    assert "only they can release it" in operator("undrain", "node1", status=1)
    assert slurm.node_state() == ("drained", "new BIOS | mine")
    [state] = wait_until(lambda: rows(operator.data, "from node_states"))
    assert (state["state"], state["reason"], state["reason_by"]) == ("drained", "new BIOS | mine", "root")


def test_a_users_text_reaches_no_shell_and_sets_no_state(slurm, operator, store):
    operator("drain", "node1", "--reason", AWKWARD)
    assert slurm.node_state() == ("drained", "rackpulse: $(touch hit); `touch hit` ' ' State=DOWN (root)")
    for name in ("ALL", "node1;touch hit", "$(touch hit)"):
        operator("drain", name, "--reason", "x", status=1)
    assert not (operator.folder / "hit").exists()


def installed(name, operator, slurm):
    """A script of deploy/slurm, with the test's paths, and the variables that slurmd does not pass on."""
    variables = subprocess.check_output(
        ["sh", "-c", "export -p | grep -E ' (STAND_IN_NVML|LD_LIBRARY_PATH)='"], text=True
    )
    variables += f"export SLURM_CONF={slurm.environment['SLURM_CONF']} PATH=/usr/bin:/bin\n"
    first, rest = (REPOSITORY / "deploy/slurm" / name).read_text().split("\n", 1)
    rest = rest.replace("/opt/rackpulse/bin/rackpulse", RACKPULSE)
    return f"{first}\n{variables}" + rest.replace("/etc/rackpulse/rackpulse.toml", str(operator.config))


def test_the_health_check_program_drains_an_unfit_node_once(slurm, operator, nvml, store):
    nvml.set(1, ecc_uncorrected=2)
    slurm.set_health_check(installed("healthcheck", operator, slurm))
    wait_until(lambda: slurm.node_state()[0] == "drained")
    assert slurm.node_state()[1].startswith("rackpulse: unfit: GPU 1: ")
    assert "the check health has failed: unfit" in operator("undrain", "node1", status=1)
    slurm.set_health_check("#!/bin/sh\n")
    slurm.run("scontrol", "update", "NodeName=node1", "State=DRAIN", "Reason=mine")
    slurm.run("env", "SLURMD_NODENAME=node1", "bash", "-c", installed("healthcheck", operator, slurm))
    assert slurm.node_state() == ("drained", "mine")


def test_the_prolog_keeps_a_job_off_an_unfit_node(slurm, operator, nvml):
    slurm.set_prolog(installed("prolog", operator, slurm))
    slurm.wait_for(slurm.sbatch("true"), "COMPLETED")
    nvml.set(1, ecc_uncorrected=2)
    job_id = slurm.sbatch("echo ran")
    wait_until(lambda: slurm.node_state() == ("drained", "Prolog error"))
    assert slurm.output(job_id) == ""
