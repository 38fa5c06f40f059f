"""A store or spool of a newer release is refused by every command, and keeps every byte."""

import logging
import sqlite3
import sys
from contextlib import closing

import pytest
from streamlit.testing.v1 import AppTest

from rackpulse.cli import main as cli
from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, SAMPLES_TOPIC
from rackpulse.sinks.storage.identity import STORE_FORMAT
from rackpulse.stream.spool.queue import SPOOL_VERSION, Spool
from rackpulse.system.logs import log
from tests.importers.logs import log_of
from tests.support.programs import REPOSITORY
from tests.support.samples import sample
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow

ON_THE_STORE = [
    "up --no-dashboard --duration=0",
    "demo --no-dashboard --duration=0",
    "process --duration=0",
    "notify --duration=0",
    "top n1 --once",
    "status",
    "efficiency",
    "jobs",
    "job 7",
    "alerts",
    "alerts abc",
    "alerts --follow --duration=0",
    "alerts --backtest",
    "ack abc",
    "actions",
    "breaker",
    "drain n1 --reason=x",
    "undrain n1",
    "repair n1 --note=x",
    "reliability",
    "report --output=-",
    "check --show=last",
    "check --nodes=a,b --launcher=false",
    "import gpu.csv",
    "sql from(cpu)",
    "sql --export-views=views.duckdb",
]
ON_THE_SPOOL = [
    "agent --duration=0",
    "process --duration=0",
    "up --no-dashboard --duration=0",
    "notify --duration=0",
    "status",
]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def made_newer(store):
    (store.folder / "store.json").write_text(f'{{"format": {STORE_FORMAT + 1}, "shards": ["a"]}}')
    return contents(store.folder)


@pytest.fixture
def run(store, tmp_path, monkeypatch, capsys):
    """In this process, as there are many. It gives the exit status and all that was printed."""
    (tmp_path / "gpu.csv").write_text(log_of("index, power.draw", [(0, 0, 70)]))
    (tmp_path / "settings.toml").write_text(
        f"""data = "store"\nspool = "spool"\nport = {free_port()}
        receivers.pager = {{ kind = "webhook", url = "http://127.0.0.1:{free_port()}" }}"""
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RACKPULSE_CONFIG", "settings.toml")
    monkeypatch.setattr(cli, "configure_logging", lambda: None)
    monkeypatch.setattr(cli, "restrict_umask", lambda: None)

    def run(command):
        flags = ["--data=store"] if command.startswith("demo") else []
        monkeypatch.setattr(sys, "argv", ["rackpulse", *command.split(), *flags])
        try:
            cli.main()
        except SystemExit as ended:
            return ended.code, " ".join("".join(capsys.readouterr()).split())

    yield run
    log.setLevel(logging.NOTSET)  # Some commands raise it.


def test_every_command_with_a_flag_for_them_is_tried():
    for flag, commands in [("data", ON_THE_STORE), ("spool", ON_THE_SPOOL)]:
        having = {
            name for name, one in cli.rackpulse.commands.items() if flag in (p.name for p in one.params)
        }
        # Three only use notes beside the spool, `mail` must send anyway, and the last has a test of its own.
        assert having - {"pause", "resume", "health", "mail", "dashboard"} == {
            command.split()[0] for command in commands
        }


@pytest.mark.parametrize("command", ON_THE_STORE)
def test_a_newer_store(store, run, command):
    before = made_newer(store)
    status, told = run(command)
    assert status == 1 and f"has format {STORE_FORMAT + 1}" in told
    assert contents(store.folder) == before


def test_a_newer_store_on_the_dashboard(store, monkeypatch):
    before = made_newer(store)
    monkeypatch.setenv("RACKPULSE_DATA", str(store.folder))
    page = AppTest.from_file(REPOSITORY / "app/pages/main.py", default_timeout=60).run()
    assert f"has format {STORE_FORMAT + 1}" in page.text[0].value
    assert contents(store.folder) == before


@pytest.mark.parametrize("command", ON_THE_SPOOL)
def test_a_newer_spool(tmp_path, run, command):
    folder = tmp_path / "spool"
    with Spool(folder, "writer") as spool, Spool(folder, "reader"):
        spool.append_samples([sample(0, cpu={})])
    for topic in (SAMPLES_TOPIC, ALERTS_TOPIC, DEAD_LETTERS_TOPIC):
        with Spool(folder, "writer", topic), closing(sqlite3.connect(folder / f"{topic}.sqlite")) as database:
            database.execute(f"PRAGMA user_version = {SPOOL_VERSION + 1}")
    before = contents(folder)
    status, told = run(command)
    assert status == 1 and f"newer release (format {SPOOL_VERSION + 1})" in told
    assert contents(folder) == before
