import csv
import json
import re
import socket
import subprocess
import sys
import time
import uuid
from datetime import UTC, datetime
from urllib.request import urlopen

import pytest
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from rackpulse.cli import status_metrics
from rackpulse.cli.commands.status import status
from rackpulse.config.settings import Settings
from rackpulse.processors.status import figures, measures
from rackpulse.processors.status.report import examine
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import REPOSITORY, require, run, wait_until
from tests.support.samples import at, ingest, sample
from tools.local_kafka import free_port

PAGE = (REPOSITORY / "docs/reference/status.md").read_text()
ODD_NAME = "=[bold]n2"


@pytest.fixture(autouse=True)
def _no_real_spool(_isolated_settings, monkeypatch):
    monkeypatch.setenv("RACKPULSE_NODE", uuid.uuid4().hex)


@pytest.fixture
def troubled(store):
    ingest(store, sample(0, ODD_NAME, cpu={"cores": 4}), sample(100, cpu={"cores": 4}), b"junk")
    return store.folder


def invoke(*arguments):
    return CliRunner().invoke(status, list(map(str, arguments)), catch_exceptions=False)


def scrape(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics", timeout=60) as response:
        return response.read().decode()


def values(families):
    return {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}


def serving(programs, *arguments):
    port = free_port()
    server = programs.rackpulse("status", "--listen", port, *arguments)
    server.wait_for(f"Serving metrics at http://127.0.0.1:{port}/metrics")
    wait_until(lambda: "rackpulse_status_timestamp_seconds" in scrape(port))
    return server, port


def test_each_format_names_the_silent_node_as_text(troubled):
    table, as_csv, as_json = (invoke("--data", troubled, "--format", one) for one in ("table", "csv", "json"))
    assert table.exit_code == as_csv.exit_code == as_json.exit_code == 3
    assert f"{ODD_NAME}: last seen" in table.stdout and "1 of 2 nodes silent" in table.stdout
    assert table.stdout.endswith("Not healthy: nodes and dead letters.\n")
    assert f"'{ODD_NAME}" in [row["subject"] for row in csv.DictReader(as_csv.stdout.splitlines())]
    rows = {row["name"]: row for row in json.loads(as_json.stdout)}
    assert rows["last_seen_timestamp_seconds"]["subject"] == ODD_NAME
    assert rows["silent_nodes"]["value"] == 1 and rows["silent_nodes"]["action"]
    assert (rows["lag_messages"]["value"], rows["lag_messages"]["state"]) == (None, "unknown")


def test_it_exits_with_1_if_it_cannot_tell(tmp_path):
    result = invoke("--data", tmp_path / "absent")
    assert result.exit_code == 1 and "there is no store in" in result.stdout


@pytest.mark.parametrize(
    "words", ["--listen 0", "--listen 65536", "--listen host", "--listen :1", "--duration 1"]
)
def test_a_wrong_flag(words):
    assert invoke(*words.split()).exit_code == 2


def test_a_port_that_is_taken(run_here):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        result = run_here("status", "--listen", address, "--duration", 0)
    assert result.returncode == 1
    assert result.stderr == f"Error: cannot listen on {address}: Address already in use\n"


def test_a_slim_install_reports_its_spool(store, tmp_path):
    slim = """import sys
sys.modules.update(dict.fromkeys(["pyarrow", "duckdb", "deltalake", "streamlit", "numpy", "ClusterShell"]))
from rackpulse.cli.main import main
main()"""
    with Spool(tmp_path / "spool", "writer") as spool:
        spool.append_samples([sample(time.time() - at(0).timestamp())])
        command = [sys.executable, "-c", slim, "status", "--spool", spool.folder, "--data", store.folder]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    for words in ("an agent runs", "1 message waiting", "none dropped", "This node's spool is healthy."):
        assert words in result.stdout


def test_prometheus_gets_what_is_known_and_no_names(troubled, programs):
    server, port = serving(programs, "--data", troubled)
    text = scrape(port)
    found = values(text_string_to_metric_families(text))
    assert found["rackpulse_silent_nodes",] == found["rackpulse_dead_letters_total",] == 1
    assert (found["rackpulse_nodes",], found["rackpulse_healthy",]) == (2, 0)
    assert found["rackpulse_status", "lag", "unknown"] == found["rackpulse_status", "nodes", "bad"] == 1
    assert found["rackpulse_status", "nodes", "ok"] == 0
    assert "lag_messages" not in text and ODD_NAME not in text
    server.interrupt()


def test_figures_are_withdrawn_when_the_next_report_is_overdue():
    latest, stale = status_metrics.LatestReport(), status_metrics.LatestReport(stale_after_s=-1)
    for collector in (latest, stale):
        collector.keep(figures.StatusReport(datetime.now(UTC), [figures.StatusFigure(measures.LAG, 7)]))
    found = values(latest.collect())
    assert (found["rackpulse_lag_messages",], found["rackpulse_healthy",]) == (7, 1)
    found = values(stale.collect())
    assert ("rackpulse_lag_messages",) not in found
    assert (found["rackpulse_status", "lag", "unknown"], found["rackpulse_healthy",]) == (1, 0)


def test_the_page_names_every_metric_and_its_rules_use_no_others():
    declared = [one for one in vars(measures).values() if isinstance(one, measures.Measure)]
    names = {one.name for one in declared if one.is_metric} | {
        "healthy",
        "status",
        "status_timestamp_seconds",
    }
    first_cells = " ".join(re.findall(r"^\| (`.*?) \|", PAGE, re.MULTILINE))
    assert set(re.findall(r"`(\w+)", first_cells)) == names
    assert set(re.findall(r"rackpulse_(\w+)", PAGE)) <= names


def test_the_endpoint_follows_a_real_pipeline_and_outlives_it(broker, programs, tmp_path):
    require("promtool")
    kafka, data, spool = ["--kafka", broker.address], tmp_path / "store", tmp_path / "spool"
    server, port = serving(programs, *kafka, "--data", data, "--spool", spool)

    def metric(*key):
        return values(text_string_to_metric_families(scrape(port))).get(key)

    assert (metric("rackpulse_kafka_up"), metric("rackpulse_lag_messages")) == (1, None)
    agent = programs.rackpulse("agent", *kafka, "--spool", spool, "--interval", 0.2)
    processor = programs.rackpulse("process", *kafka, "--data", data)
    wait_until(lambda: metric("rackpulse_healthy"))
    assert run("status", *kafka, "--data", data, "--spool", spool).returncode == 0
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=scrape(port), capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")

    processor.kill()
    wait_until(lambda: metric("rackpulse_status", "lag", "bad"))
    agent.interrupt()
    stored = sum(int(max(folder.glob("*.msgpack")).stem) for folder in (data / "checkpoints").iterdir())
    waiting = len(broker.kcat("rackpulse.samples", "%o\\n")) - stored
    wait_until(lambda: metric("rackpulse_lag_messages") == waiting)

    broker.kill()
    wait_until(lambda: metric("rackpulse_kafka_up") == 0)
    assert metric("rackpulse_lag_messages") is None
    assert examine(Settings.from_keys(data=data, kafka=broker.address)).verdict == "bad"
    broker.start()
    wait_until(lambda: metric("rackpulse_lag_messages") == waiting)
    server.interrupt()


@pytest.mark.slow
def test_promtool_accepts_the_example_rules(tmp_path):
    require("promtool")
    [rules] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "rules.yml").write_text(rules)
    subprocess.run(["promtool", "check", "rules", tmp_path / "rules.yml"], check=True)
