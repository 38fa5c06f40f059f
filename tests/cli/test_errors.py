"""Each mistake gives one line that names its cause."""

import os
import socket

import pytest

from rackpulse.stream.spool.queue import Spool
from tests.support.programs import run
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow


def assert_one_line(result, cause, status=1):
    assert (result.returncode, result.stdout) == (status, "")
    [line] = result.stderr.splitlines()
    assert line.startswith("Error: ") and cause in line


@pytest.mark.parametrize(
    ("arguments", "cause", "status"),
    [
        (["up", "--no-dashbord"], "--no-dashbord", 2),
        (["upp"], "upp", 2),
        (["sql"], "give a query", 2),
        (["demo", "--nodes", "0"], "--nodes", 2),
        (["agent", "--interval", "fast"], "--interval must be a number of seconds", 1),
        (["agent", "--kafka", "localhost"], "--kafka must be HOST:PORT", 1),
        (["agent", "--root", "/dev/null", "--spool", "spool"], "holds neither a proc nor a sys folder", 1),
        (["up", "--config", "absent.toml"], "absent.toml: No such file", 1),
        (["sql", "--format", "xml", "select 1"], "--format must be table, csv or json", 1),
        (["agent", "--node", os.fsdecode(b"\xff")], "--node must be a name", 1),
        (["sql", os.fsdecode(b"select '\xff'")], "the query is not UTF-8", 1),
        (["demo", "--login-token-file", "absent"], "absent: No such file", 1),
    ],
    ids=lambda value: ascii(" ".join(value)) if isinstance(value, list) else "",
)
def test_a_wrong_flag(run_here, tmp_path, arguments, cause, status):
    assert_one_line(run_here(*arguments, cwd=tmp_path), cause, status)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('tls_key_file = "a.toml"', "TLS needs both"),
        ('tls_key_file = "a.toml"\ntls_cert_file = "a.toml"', "a certificate and its unencrypted key"),
    ],
)
def test_tls_that_cannot_work(run_here, tmp_path, content, cause):
    (tmp_path / "a.toml").write_text(content)
    assert_one_line(run_here("dashboard", "--config", tmp_path / "a.toml"), cause)


@pytest.mark.parametrize(
    ("command", "variables", "culprit"),
    [
        ("up --duration 0 --no-dashboard --data https://key:s3cret@host/x", {}, "--data"),
        ("demo --duration 0 --no-dashboard --data gs://bucket", {}, "--data"),
        ("agent --duration 0 --spool file:///spool", {}, "--spool"),
        ("process --duration 0", {"RACKPULSE_DATA": "abfss://a@b/c"}, "RACKPULSE_DATA"),
        ("process --duration 0", {"XDG_DATA_HOME": "s3://bucket"}, "XDG_DATA_HOME"),
        ("status", {"RACKPULSE_CONFIG": "s3://bucket/a.toml"}, "RACKPULSE_CONFIG"),
        ("status --config s3://bucket/a.toml", {}, "--config"),
        ("sql --export-views s3://bucket/views.duckdb", {}, "--export-views"),
        ("import s3://bucket/gpu.csv", {}, "each file"),
    ],
)
def test_a_url_for_a_path_creates_nothing(run_here, tmp_path, command, variables, culprit):
    result = run_here(*command.split(), cwd=tmp_path, env=variables)
    wanted = (
        "a folder or s3://BUCKET/PREFIX"
        if culprit in ("--data", "RACKPULSE_DATA")
        else "a path on a local or mounted file system"
    )
    assert_one_line(result, f"{culprit} must be {wanted}, not a URL")
    assert "s3cret" not in result.stderr and not list(tmp_path.iterdir())


def test_a_misspelt_setting(run_here, tmp_path):
    (tmp_path / "a.toml").write_text("intervall = 2")
    assert_one_line(run_here("up", "--config", tmp_path / "a.toml"), "did you mean 'interval'?")
    assert_one_line(run_here("up", env={"RACKPULSE_DATTA": "x"}), "did you mean RACKPULSE_DATA?")


@pytest.mark.parametrize("command", [["process"], ["up", "--no-dashboard"]])
def test_an_unreachable_broker(command):
    address = f"127.0.0.1:{free_port()}"
    assert_one_line(run(*command, "--kafka", address), f"cannot reach Kafka at {address}")


def test_a_server_that_is_not_a_broker():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert_one_line(
            run("process", "--kafka", f"127.0.0.1:{silent.getsockname()[1]}"), "no answer in 10 s"
        )


def test_an_agent_without_its_broker_says_so_once_and_keeps_its_samples(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    result = run("agent", "--kafka", address, "--spool", tmp_path, "--interval", 0.2, "--duration", 2)
    with Spool(tmp_path, "reader") as spool:
        waiting = spool.waiting()
    _, cause, kept = result.stderr.splitlines()
    assert result.returncode == 0 and waiting > 0
    assert f"cannot reach Kafka at {address}" in cause and f" {waiting} samples stay in the spool" in kept


@pytest.mark.parametrize("command", ["up", "dashboard"])
def test_a_taken_port(run_here, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert_one_line(run_here(command, "--port", port), f"port {port}: Address already in use")


@pytest.mark.parametrize("folder", ["/sys/rackpulse", "/sys", "/dev/null"])  # Not even root can write these.
@pytest.mark.parametrize(
    "command", [["up", "--no-dashboard", "--data"], ["up", "--no-dashboard", "--spool"], ["agent", "--spool"]]
)
def test_an_unwritable_folder(run_here, command, folder):
    what = "store" if "--data" in command else "spool"
    assert_one_line(run_here(*command, folder), f"cannot write the {what} in {folder}: ")


def test_up_ends_with_the_line_of_an_agent_that_cannot_start(tmp_path):
    with Spool(tmp_path / "spool", "writer"):
        result = run("up", "--no-dashboard", "--data", tmp_path)
    assert result.returncode == 1
    assert [line for line in result.stderr.splitlines() if " INFO " not in line] == [
        f"Error: another agent writes to the spool in {tmp_path / 'spool'}"
    ]
