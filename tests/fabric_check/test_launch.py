import pytest

from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.launch import Launcher, nodes_to_check
from rackpulse.system.errors import RackpulseError


@pytest.fixture(autouse=True)
def _outside_any_job(monkeypatch):
    for name in ("SLURM_JOB_NODELIST", "SLURM_NODELIST"):
        monkeypatch.delenv(name, raising=False)


def test_a_hostlist_is_spelled_out_in_order():
    assert nodes_to_check("n[09-10], r[1-2]n[1,3] n09") == ["n09", "n10", "r1n1", "r1n3", "r2n1", "r2n3"]


@pytest.mark.parametrize(
    ("hostlist", "message"),
    [
        (None, "name the nodes"),
        ("", "two nodes or more"),
        ("n1,n1", "two nodes or more"),
        ("n[1-", "is no hostlist"),
        ("n[3-1]", "is no hostlist"),
        ("n1,$(reboot)", "it holds '\\$'"),
        ("n1,-oProxyCommand", "is not a host name"),
        ("n[1-99999999999]", "limit of 4,096 nodes"),
        ("r[1-100]n[1-100]", "limit of 4,096 nodes"),
    ],
)
def test_a_bad_hostlist_is_refused(hostlist, message):
    with pytest.raises(RackpulseError, match=message):
        nodes_to_check(hostlist)


def test_a_launcher_takes_the_worker_as_words_or_as_a_line():
    def command(launcher):
        return Launcher(CheckSettings(launcher=launcher, worker="'/my tools/rackpulse'"), ["n1"]).command(
            "n1"
        )

    assert command("env NODE={node}") == ["env", "NODE=n1", "/my tools/rackpulse", "check-worker"]
    assert command("sh -c 'exec {command}'") == ["sh", "-c", "exec '/my tools/rackpulse' check-worker"]
    for launcher, message in [
        ("no-such-program {node}", "is not installed"),
        ("env 'a", "is not a valid command"),
    ]:
        with pytest.raises(RackpulseError, match=message):
            command(launcher)
