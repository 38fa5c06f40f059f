import os
import subprocess
import time
from unittest.mock import patch

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings, ExpectedHardware
from rackpulse.model.readings.gpu import POWER_BRAKE
from rackpulse.operations.health import check_health
from rackpulse.producers.runtime.known_hardware import HardwareRecorder
from tests.support.programs import RACKPULSE, REPOSITORY, run
from tests.support.samples import sample
from tests.support.trees import PORT, rdma_port, write

FIT, UNFIT = 0, 3


@pytest.fixture
def root(tmp_path, nvml):
    """The node has been up for a day."""
    host = {"proc/stat": f"btime {int(time.time()) - 86_400}\n", "proc/uptime": "86400 1", "dev/kmsg": ""}
    (tmp_path / "spool").mkdir(0o700)
    HardwareRecorder(tmp_path / "spool", 86_400).note(sample(0, gpu={}))
    return rdma_port(write(tmp_path / "root", host))


def health(root, *flags, command="health"):
    result = run(
        command, "--root", root, *flags, env=os.environ | {"RACKPULSE_SPOOL": str(root.with_name("spool"))}
    )
    return result.returncode, result.stdout


def test_a_sound_node_is_fit(root):
    assert health(root) == (FIT, "fit: no fault in 2 GPUs, 1 RDMA port and 0 file systems\n")


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ({"ecc_uncorrected": 2}, "uncorrect"),
        ({"all": "error 15"}, "off the bus"),
        ({"remapped": "0 4 0 1"}, "remap"),
    ],
)
def test_a_critical_fault_makes_it_unfit_in_one_line(root, nvml, answers, words):
    nvml.set(1, **answers)
    status, said = health(root)
    assert (status, said.count("\n")) == (UNFIT, 1)
    assert said.startswith("unfit: GPU 1: ") and words in said


def test_doctor_says_so_too(root, nvml):
    nvml.set(1, ecc_uncorrected=2)
    assert "unfit" in health(root, command="doctor")[1]


@pytest.mark.parametrize(
    ("code", "ago_s", "flags", "status"),
    [(79, 60, [], UNFIT), (79, 60, ["--repaired", "30s"], FIT), (79, 7200, [], FIT), (13, 60, [], FIT)],
    ids=["recent", "before a repair", "old", "the program's own"],
)
def test_xids_in_the_kernel_log(root, code, ago_s, flags, status):
    write(root, {"dev/kmsg": f"4,9,{(86_400 - ago_s) * 10**6},-;NVRM: Xid (PCI:0000:19:00): {code}, pid=7\n"})
    assert health(root, *flags)[0] == status
    assert in_process(root).verdict == ("fit" if status == FIT else "unfit")  # The repair is remembered.


def in_process(root, meanwhile=lambda: None, **alerts):
    """`meanwhile` takes the place of the wait before a fault is confirmed."""
    with patch("time.sleep", lambda _: meanwhile()):
        return check_health(AgentSettings(root=root), AlertSettings(**alerts), root.with_name("spool"))


def test_it_knows_from_the_agent_what_the_node_has_had(root):
    write(root, {f"{PORT}/state": "1: DOWN\n"})
    assert in_process(root).verdict == "fit"  # The port may have no cable.
    gpus = [{"uuid": f"GPU-{index}", "device": str(index)} for index in range(3)]
    before = sample(0, gpu=gpus, nic={"state": "ACTIVE", "rate_mbps": 400_000})
    HardwareRecorder(root.with_name("spool"), 86_400).note(before)
    assert str(in_process(root)).startswith("unfit: shows 2 of its 3 GPUs; mlx5_0: down")
    write(root, {"proc/uptime": "30 1"})
    assert str(in_process(root)).startswith("cannot tell: it has only just booted")


def test_without_the_agents_record_it_says_so_unless_the_site_says_what_to_expect(root):
    root.with_name("spool").joinpath("hardware.json").unlink()
    assert "not checked: missing hardware" in in_process(root).why
    assert in_process(root, expected=(ExpectedHardware(gpus=8),)).verdict == "unfit"


def test_a_power_brake_counts_only_if_it_lasts(root, nvml):
    nvml.set(0, reasons=POWER_BRAKE)
    assert in_process(root).verdict == "unfit"
    assert in_process(root, meanwhile=lambda: nvml.set(0, reasons=0)).verdict == "fit"


def test_gpus_that_cannot_be_read_are_never_fit(root, nvml):
    nvml.set(init="error 18")
    assert in_process(root).verdict != "fit"


@pytest.mark.parametrize(
    ("errors", "config", "told"), [(0, "", False), (2, "", True), (2, "typo = 1", False)]
)
def test_the_check_for_nhc_dies_only_for_an_unfit_node(root, nvml, errors, config, told):
    nvml.set(1, ecc_uncorrected=errors)
    write(root, {"site.toml": f'root = "{root}"\n{config}'})
    script = (
        (REPOSITORY / "deploy/slurm/rackpulse.nhc")
        .read_text()
        .replace("/opt/rackpulse/bin/rackpulse", RACKPULSE)
    )
    script = script.replace("/etc/rackpulse/rackpulse.toml", str(root / "site.toml"))
    die = """die() { shift; eval echo "'$*'"; }"""  # NHC quotes the message in this way.
    result = subprocess.run(
        ["bash", "-c", f"{script}\n{die}\ncheck_rackpulse"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout.startswith("check_rackpulse: unfit: GPU 1")) == (told, told)
