"""A real Prometheus scrapes the agent, for NVIDIA's dashboard and for public alert rules."""

import json
import re
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest

from rackpulse.stream.spool.queue import Spool
from tests.conftest import captured
from tests.support.programs import REPOSITORY, require, run, sql, wait_until
from tests.support.scrapes import Scrape
from tests.support.trees import rdma_port, write
from tools.local_kafka import free_port

ALERTS_BY_MASK = {
    0x1: [],
    0x4: ["GPUPowerThrottle"],
    0x88: ["GPUPowerBrakeThrottle", "GPUSlowdownThrottle"],
    0x10: ["GPUSyncBoostThrottle"],
    0x20: ["GPUThermalSWThrottle"],
    0x40: ["GPUThermalHWThrottle"],
}


def get(port, path, **query):
    with suppress(httpx.HTTPError):
        url = f"http://127.0.0.1:{port}{path}"
        return httpx.get(url, params=query, trust_env=False, timeout=60).raise_for_status()


def scrape(port):
    return Scrape(wait_until(lambda: get(port, "/metrics")).text)


@pytest.fixture
def flags(tmp_path, nvml):
    root = rdma_port(write(tmp_path / "root", {"dev/kmsg": ""}), port_rcv_data=10)
    return "--root", root, "--node", "n1", "--spool", tmp_path / "spool"


def queries_of(part):
    if isinstance(part, dict):
        return [part["expr"]] if "expr" in part else queries_of(list(part.values()))
    return [query for one in part for query in queries_of(one)] if isinstance(part, list) else []


def test_nvidias_dashboard_and_the_alert_rules_work_unchanged(programs, nvml, flags, tmp_path):
    require("prometheus", "promtool")
    rules = captured("prometheus/dcgm-alert-rules.yaml").resolve()
    dashboard = json.loads(captured("prometheus/dcgm-exporter-dashboard.json").read_text())
    nvml.set(count=len(ALERTS_BY_MASK))
    for index, mask in enumerate(ALERTS_BY_MASK):
        nvml.add_gpu(index)
        nvml.set(index, reasons=mask, temp=50 + index, gpm=1, gpm5=62.5)
    port, web_port = free_port(), free_port()
    agent = programs.rackpulse("agent", *flags, "--metrics", f"127.0.0.1:{port}")
    config = {
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [str(rules)],
        "scrape_configs": [{"job_name": "dcgm", "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}],
    }
    write(tmp_path, {"prometheus.yml": json.dumps(config)})
    programs.start(
        *("prometheus", f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/tsdb"),
        f"--web.listen-address=127.0.0.1:{web_port}",
    )

    def ask(query):
        query = query.replace("$instance", f"127.0.0.1:{port}").replace("$gpu", "0|1")
        answer = get(web_port, "/api/v1/query", query=query)
        return answer.json()["data"]["result"] if answer else []

    def answers():
        return [sorted(float(one["value"][1]) for one in ask(query)) for query in queries_of(dashboard)]

    # The temperatures and their mean, the powers and their sum, Hz, % busy, MiB and the tensor cores' share.
    expected = [[50, 51], [50.5], [631.95] * 2, [2 * 631.95]]
    expected += [[value] * 2 for value in (1980e6, 100, 19818, 0.625)]
    wait_until(lambda: answers() == expected)
    for label, values in {"instance": [f"127.0.0.1:{port}"], "gpu": list("012345")}.items():
        offered = get(web_port, f"/api/v1/label/{label}/values", **{"match[]": "DCGM_FI_DEV_GPU_TEMP"})
        assert offered.json()["data"] == values

    alerts = {(str(gpu), name) for gpu, names in enumerate(ALERTS_BY_MASK.values()) for name in names}
    pending = 'ALERTS{Hostname="n1", alertstate="pending"}'
    wait_until(lambda: {(one["metric"]["gpu"], one["metric"]["alertname"]) for one in ask(pending)} == alerts)
    # promtool runs the rules' 5 minutes over the series that the agent serves.
    served = [line.rsplit(" ", 1) for line in scrape(port).text.splitlines() if not line.startswith("#")]
    firing = [{"labels": f'{{gpu="{gpu}", alertname="{name}"}}', "value": 1} for gpu, name in alerts]
    query = 'sum by (gpu, alertname) (ALERTS{Hostname="n1", alertstate="firing"})'
    trial = {
        "interval": "1m",
        "input_series": [{"series": name, "values": " ".join([value] * 7)} for name, value in served],
        "promql_expr_test": [
            {"expr": query, "eval_time": "4m", "exp_samples": []},
            {"expr": query, "eval_time": "5m", "exp_samples": firing},
        ],
    }
    write(tmp_path, {"trial.yml": json.dumps({"rule_files": [str(rules)], "tests": [trial]})})
    subprocess.run(["promtool", "test", "rules", tmp_path / "trial.yml"], check=True)
    lint = subprocess.run(
        ["promtool", "check", "metrics"], input=scrape(port).text, text=True, capture_output=True
    )
    # It dislikes DCGM's own names, and the label modelName.
    remarks = [line for line in lint.stderr.splitlines() if not line.startswith("DCGM_")]
    assert [line for line in remarks if "snake_case" not in line] == []
    agent.interrupt()


def test_alone_it_spools_nothing_but_beats_pauses_and_misses_a_gpu(programs, nvml, flags, tmp_path):
    port, spool = free_port(), tmp_path / "spool"
    agent = programs.rackpulse("agent", *flags, "--metrics", port, "--heartbeat", tmp_path / "beat")
    wait_until(lambda: scrape(port).value("rackpulse_gpus_expected") == 2)
    assert run("pause", "--spool", spool).returncode == 0
    wait_until(lambda: scrape(port).value("rackpulse_source_state", source="gpu", state="paused"))
    assert scrape(port).value("rackpulse_gpus") is None
    nvml.set(count=1)
    assert run("resume", "--spool", spool).returncode == 0
    wait_until(lambda: scrape(port).value("rackpulse_gpus") == 1)
    assert scrape(port).value("rackpulse_gpus_expected") == 2
    agent.interrupt()
    with Spool(spool, "follower") as samples:
        assert (samples.end_offset(), (tmp_path / "beat").exists()) == (0, True)


def test_the_guides_rules_are_valid(tmp_path):
    require("promtool")
    guide = (REPOSITORY / "docs/how-to/migrate.md").read_text()
    [rules] = re.findall(r"```yaml\n(groups:.*?)```", guide, re.DOTALL)
    subprocess.run(["promtool", "check", "rules", write(tmp_path, {"r.yml": rules}) / "r.yml"], check=True)


def test_up_serves_and_stores(programs, flags, store):
    port = free_port()
    up = programs.rackpulse("up", *flags, "--data", store.data, "--metrics", port, "--no-dashboard")
    wait_until(lambda: scrape(port).value("DEV_GPU_TEMP", gpu="0") == 59)
    up.interrupt()
    assert sql(store.data, "SELECT DISTINCT temp_c FROM gpu") == [{"temp_c": 59}]


def test_an_agent_without_the_flag_loads_none_of_it():
    script = "import sys, rackpulse.producers.runtime.agent; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "rackpulse.producers.runtime.sampler" in modules
    assert "rackpulse.producers.metrics" not in modules
