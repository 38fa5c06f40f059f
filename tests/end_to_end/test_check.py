"""`rackpulse check` over real links: namespaces on a bridge, all shaped to one rate."""

import json
import os
import re
import signal
import subprocess

import pytest

from tests.support.fabric import PAYLOAD_SHARE, RATE_MBPS, Fabric
from tests.support.fabric_services import FabricSlurm, FabricSsh
from tests.support.programs import RACKPULSE, is_running, run, sql, wait_until
from tests.support.samples import query

pytestmark = pytest.mark.slow

HEALTHY, COULD_NOT_RUN, FINDINGS, INTERRUPTED = 0, 1, 3, 130
SLOW_MBPS = 50
IMPATIENT = {"RACKPULSE_CHECK_PATIENCE_S": "6"}


@pytest.fixture
def fabric():
    with Fabric(5) as fabric:
        yield fabric
        wait_until(lambda: not fabric.processes(), 10)


def flags(fabric, store, seconds=0.3):
    return [
        "--nodes",
        fabric.hostlist,
        "--launcher",
        fabric.launcher,
        "--data",
        store.folder,
        "--seconds",
        seconds,
    ]


def check(*arguments):
    """Its exit status, its findings, and all its rows."""
    result = run("check", *arguments, "--format", "json")
    assert result.stdout, result.stderr
    rows = json.loads(result.stdout)
    return result.returncode, [(row["rule"], *row["nodes"]) for row in rows if row["kind"] == "finding"], rows


def gbps(rate_mbps):
    return pytest.approx(rate_mbps * PAYLOAD_SHARE / 1000, rel=0.1)


def verdicts_hold(fabric, store, seconds):
    assert check(*flags(fabric, store, seconds))[:2] == (HEALTHY, [])
    fabric.shape("n3", SLOW_MBPS)
    assert check(*flags(fabric, store, seconds))[:2] == (FINDINGS, [("check_slow_node", "n3")])
    fabric.shape("n3", RATE_MBPS)
    fabric.shape_pair("n2", "n5", SLOW_MBPS)
    assert check(*flags(fabric, store, seconds))[:2] == (FINDINGS, [("check_slow_pair", "n2", "n5")])


def test_a_healthy_run_names_nobody_and_a_slowed_node_and_pair_are_each_named(fabric, store):
    verdicts_hold(fabric, store, 0.3)
    assert query(store, "select rule, node, state from alerts order by started_at") == [
        ("check_slow_node", "n3", "resolved"),
        ("check_slow_pair", None, "firing"),
    ]
    speeds = (
        "select is_slow, count(*), median(value) from checks where test = 'bandwidth' group by 1 order by 1"
    )
    assert query(store, speeds) == [(False, 25, gbps(RATE_MBPS)), (True, 5, gbps(SLOW_MBPS))]
    counts = (
        "select test, unit, source, count(value) from checks where unit != 'Gb/s' group by all order by 1"
    )
    assert query(store, counts) == [("latency", "us", "tcp", 30), ("noise", "ratio", "tcp", 15)]
    report = run("check", "--show", "last", "--data", store.folder)
    assert report.returncode == FINDINGS
    for text in [
        "n[1-5] (5)",
        "TCP on 10.77.0.0/24",
        "n2, n5  (",
        "Last run",
        "Noise efficiency",
        "1 finding",
    ]:
        assert text in report.stdout


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("attempt", range(5))
def test_the_verdicts_hold_five_times_out_of_five(fabric, store, attempt):
    verdicts_hold(fabric, store, 1)


def test_a_fabric_that_is_slow_everywhere_is_noticed(fabric, store):
    everyone = [("check_slow_fabric", *fabric.nodes)]
    assert check(*flags(fabric, store), "--quick", "--link-gbps", RATE_MBPS / 1000)[:2] == (HEALTHY, [])
    for node in fabric.nodes:
        fabric.shape(node, SLOW_MBPS)
    assert check(*flags(fabric, store), "--quick")[:2] == (FINDINGS, everyone)
    rows = check(*flags(fabric, store), "--quick", "--link-gbps", RATE_MBPS / 1000)[2]
    assert any("of the links' 100.00 Mb/s" in row["summary"] for row in rows if row["kind"] == "finding")


def test_an_unreachable_node_and_one_that_hangs_are_findings_and_the_rest_go_on(fabric, store, programs):
    checking = programs.rackpulse(
        "check", *flags(fabric, store), "--nodes", "n[1-6]", env=os.environ | IMPATIENT
    )
    checking.wait_for("round 2 of 5; about")
    [frozen] = fabric.processes("n2")
    frozen.suspend()
    assert checking.wait(90) == FINDINGS, checking.output
    assert "n2 hung or died during the check: no answer" in checking.output
    assert (
        "n6 is unreachable: its launcher ended with status 255; Cannot open network namespace"
        in checking.output
    )
    assert query(store, "select node from alerts order by 1") == [("n2",), ("n6",)]
    assert query(
        store, "select count(value) from checks where test = 'bandwidth' and 'n2' not in (node, peer)"
    ) == [(6,)]
    assert not is_running(frozen)


def test_ctrl_c_keeps_what_was_measured_and_leaves_no_worker(fabric, store, programs):
    checking = programs.rackpulse("check", *flags(fabric, store, 0.5))
    checking.wait_for("round 2 of 5")
    os.killpg(checking.pid, signal.SIGINT)
    assert checking.wait(90) == INTERRUPTED, checking.output
    assert fabric.processes() == []
    assert "Interrupted" in checking.output and "Traceback" not in checking.output
    [(pairs,)] = query(store, "select count(value) from checks where test = 'bandwidth'")
    assert 2 <= pairs < 10
    assert query(store, "select is_complete from check_runs") == [(False,)]


def test_a_link_that_is_cut_in_mid_run_is_blamed_on_its_node(fabric, store, programs):
    checking = programs.rackpulse("check", *flags(fabric, store), env=os.environ | IMPATIENT)
    checking.wait_for("round 2 of 5")
    fabric.run("switch", "ip link set to-n4 nomaster")
    assert checking.wait(240) == FINDINGS
    assert query(store, "select rule, node from alerts") == [("check_slow_node", "n4")]


def test_a_terminal_that_closes_loses_no_result(fabric, store):
    outer, inner = os.openpty()
    command = ["setsid", "--ctty", RACKPULSE, "check", *map(str, flags(fabric, store, 0.5))]
    with subprocess.Popen(
        command, stdin=inner, stdout=inner, stderr=inner, env=os.environ | {"TERM": "xterm"}
    ):
        os.close(inner)
        screen = b""
        while not re.search(rb"round 2 of 5; about \d+ s left", screen):
            screen += os.read(outer, 4096)
        os.close(outer)
    assert query(store, "select is_complete from check_runs") == [(False,)]


def test_workers_end_even_if_the_check_is_killed(fabric, store, programs):
    checking = programs.rackpulse("check", *flags(fabric, store, 60))
    checking.wait_for("round 1 of 5")
    assert len(fabric.processes()) == 5
    checking.kill()
    wait_until(lambda: not fabric.processes(), 30)


def test_a_check_that_cannot_run_says_why_and_blames_no_node(store):
    result = run(
        "check", "--nodes", "n[1-3]", "--launcher", "sh -c 'echo no key >&2; exit 9'", "--data", store.folder
    )
    assert result.returncode == COULD_NOT_RUN
    assert "no worker could be started. On n1: its launcher ended with status 9; no key" in result.stderr
    assert query(store, "from check_runs") == []


def test_results_that_cannot_be_stored_are_left_in_a_file_to_import(store, tmp_path, programs):
    table, aside = store.folder / "tables/checks", tmp_path / "aside"
    with Fabric(2) as fabric:
        checking = programs.rackpulse(
            "check", *flags(fabric, store), env=os.environ | {"TMPDIR": str(tmp_path)}
        )
        checking.wait_for("round 1 of 1")
        table.rename(aside)
        assert checking.wait(90) == COULD_NOT_RUN
    assert "Bandwidth on eth0" in checking.output
    aside.rename(table)
    [file] = re.findall(r"`rackpulse import (\S+)` stores the results", checking.output)
    assert run("import", file, "--data", store.folder).returncode == 0
    assert query(store, "select origin, value from checks where test = 'bandwidth'") == [
        ("measured", gbps(RATE_MBPS))
    ]


def test_inside_an_allocation_srun_starts_the_workers(store):
    with Fabric(3) as fabric, FabricSlurm(fabric) as slurm:
        command = [RACKPULSE, "check", "--data", store.folder, "--seconds", "0.3"]
        result = slurm.run("salloc", "--nodes=3", *command)
    assert result.returncode == HEALTHY, result.stderr + result.stdout
    assert "starting 3 workers with srun" in result.stderr
    assert query(store, "select count(*), median(value) from checks where test = 'bandwidth'") == [
        (3, gbps(RATE_MBPS))
    ]


def test_ssh_starts_the_workers_whatever_a_login_prints(store, tmp_path):
    with Fabric(3) as fabric, FabricSsh(fabric, tmp_path) as ssh:
        fabric.shape_towards("n1", SLOW_MBPS)
        result = ssh.run(
            RACKPULSE, "check", "--nodes", fabric.hostlist, "--data", store.folder, "--seconds", "0.5"
        )
    assert result.returncode == FINDINGS, result.stderr + result.stdout
    assert "n1 is slow on eth0 with all 2 partners when it receives" in result.stdout


def test_results_and_alerts_go_through_kafka(broker, store, tmp_path):
    with Fabric(2) as fabric:
        kafka = ["--kafka", broker.address, "--data", tmp_path / "none"]
        assert check(*flags(fabric, store), "--nodes", "n[1-3]", *kafka)[:2] == (
            FINDINGS,
            [("check_unreachable", "n3")],
        )
    assert run("process", "--kafka", broker.address, "--data", store.folder, "--duration", 0).returncode == 0
    assert sql(store.folder, "select node, peer, value from checks where test = 'bandwidth'") == [
        {"node": "n1", "peer": "n2", "value": gbps(RATE_MBPS)}
    ]
    assert query(store, "select rule, node from alerts") == [("check_unreachable", "n3")]
    assert not (tmp_path / "none").exists()
