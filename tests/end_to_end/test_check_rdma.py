"""`rackpulse check` with the real perftest, on made-up adapters in network namespaces."""

import json
import re
from statistics import median

import pytest

from tests.support import verbs
from tests.support.fabric import Fabric
from tests.support.programs import is_running, run, wait_until
from tests.support.trees import rdma_port, write

pytestmark = pytest.mark.slow

SOUND_GBPS, SLOW_GBPS = 380, 190
# Wide, since a program may lose its CPU just as perftest reads the clock.
SETTINGS = """
[check_thresholds]
node_bandwidth_pct = 25
pair_bandwidth_pct = 35
"""


@pytest.fixture
def fabric():
    with Fabric(4) as fabric:
        yield fabric


def start_check(programs, fabric, folder, second_s, *arguments):
    launcher = verbs.launcher(fabric, verbs.compile_stand_in(folder, second_s), folder)
    config = write(folder, {"settings.toml": SETTINGS}) / "settings.toml"
    options = [
        "--config",
        config,
        "--nodes",
        fabric.hostlist,
        "--launcher",
        launcher,
        "--data",
        folder / "store",
    ]
    return programs.rackpulse("check", *options, "--quick", *arguments)


def stored_rows(folder):
    return json.loads(run("check", "--show", "last", "--data", folder / "store", "--format", "json").stdout)


def of_kind(rows, kind, *names):
    return [tuple(row[name] for name in names) for row in rows if row["kind"] == kind]


def test_a_slow_adapter_is_named_with_the_errors_of_its_port(programs, fabric, tmp_path):
    for node in fabric.nodes:
        for name in ("mlx5_0", "mlx5_1"):
            verbs.adapter(tmp_path / node, name, SOUND_GBPS, symbol_error=5)
    verbs.adapter(tmp_path / "n2", "mlx5_1", SLOW_GBPS)

    check = start_check(programs, fabric, tmp_path, 0.1, "--seconds", "0.1")
    check.wait_for("round 1 of")
    rdma_port(tmp_path / "n2", "mlx5_1", symbol_error=5 + 37)
    assert check.wait(240) == 3
    assert fabric.processes() == []

    report = " ".join(check.output.split())
    assert "RDMA with ib_write_bw and ib_write_lat" in report
    assert "n2 is slow on mlx5_1" in report
    assert re.search(r"Port errors that grew during the run n2 .*37", report)
    shares_pct = re.findall(rf"Link {verbs.LINK_GBPS}\.00 Gb/s, of which the usual is (\d+)%", report)
    assert list(map(int, shares_pct)) == pytest.approx([100 * SOUND_GBPS / verbs.LINK_GBPS] * 2, rel=0.1)

    rows = stored_rows(tmp_path)
    assert {row["source"] for row in rows} == {"perftest"}
    assert of_kind(rows, "finding", "rule", "node", "device") == [("check_slow_node", "n2", "mlx5_1")]
    assert of_kind(rows, "port_errors", "node", "device", "increase") == [("n2", "mlx5_1", 37)]
    shares = {}
    for test, device, value, *nodes in of_kind(
        rows, "measurement", "test", "device", "value", "node", "peer"
    ):
        if test != "noise":
            is_slow = device == "mlx5_1" and "n2" in nodes
            expected = verbs.LATENCY_US if test == "latency" else SLOW_GBPS if is_slow else SOUND_GBPS
            shares.setdefault((test, device, is_slow), []).append(value / expected)
    assert list(map(median, shares.values())) == pytest.approx([1] * 6, rel=0.1)


def test_a_fabric_that_is_slow_everywhere_is_told_by_the_rate_of_its_links(programs, fabric, tmp_path):
    """In perftest's own time."""
    for node in fabric.nodes:
        verbs.adapter(tmp_path / node, "mlx5_0", SLOW_GBPS)
    assert start_check(programs, fabric, tmp_path, 1).wait(240) == 3
    findings = of_kind(stored_rows(tmp_path), "finding", "rule", "value")
    assert findings == [("check_slow_fabric", pytest.approx(SLOW_GBPS, rel=0.05))]


def test_no_perftest_outlives_a_check_that_is_killed(programs, fabric, tmp_path):
    for node in fabric.nodes:
        verbs.adapter(tmp_path / node, "mlx5_0", SOUND_GBPS)
    check = start_check(programs, fabric, tmp_path, 1, "--seconds", "600")
    wait_until(lambda: sum(one.name() == "ib_write_bw" for one in check.descendants()) == len(fabric.nodes))
    started = check.descendants()
    check.kill()
    wait_until(lambda: not any(map(is_running, started)))


def test_a_node_on_which_perftest_cannot_run_is_untested_and_its_cable_is_not_blamed(
    programs, fabric, tmp_path
):
    for node in fabric.nodes:
        verbs.adapter(tmp_path / node, "mlx5_0", SOUND_GBPS)
    (tmp_path / "n3/verbs/mlx5_0").rename(tmp_path / "n3/verbs/other")
    check = start_check(
        programs, fabric, tmp_path, 0.1, "--seconds", "0.1", "--nodes", "n[1-3]", "--link-gbps", 200
    )
    assert check.wait(240) == 3
    assert "1 finding\n  warning: n3 could not be tested: ib_write_bw:" in check.output


def test_options_that_perftest_refuses_end_the_run_and_blame_nobody(programs, fabric, tmp_path, monkeypatch):
    for node in fabric.nodes:
        verbs.adapter(tmp_path / node, "mlx5_0", SOUND_GBPS)
    monkeypatch.setenv("RACKPULSE_CHECK_PERFTEST_OPTIONS", "--qp=2")  # Only ib_write_bw has it.
    check = start_check(programs, fabric, tmp_path, 0.1, "--seconds", "0.1")
    assert check.wait(240) == 1
    assert "Error: perftest cannot run with these options" in check.output
    assert "Traceback" not in check.output and fabric.processes() == []
