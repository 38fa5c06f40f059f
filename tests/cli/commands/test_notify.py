import asyncio
import os
import shutil
import uuid

import pytest

from rackpulse.config.settings import Settings
from rackpulse.model import ALERTS_TOPIC, encode
from rackpulse.stream.kafka.broker import Sender
from rackpulse.stream.spool.folders import spool_of_agent
from rackpulse.stream.spool.queue import Spool
from tests.support.programs import run, wait_until
from tests.support.receivers import Hook, RealAlertmanager, alert, resolved
from tests.support.samples import sample
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _settings(tmp_path, monkeypatch):
    (tmp_path / "a.toml").touch()
    monkeypatch.setenv("RACKPULSE_CONFIG", str(tmp_path / "a.toml"))
    monkeypatch.setenv("RACKPULSE_DATA", str(tmp_path / "store"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
def add_receiver(tmp_path):
    def add(name, kind, url, more=""):
        with (tmp_path / "a.toml").open("a") as file:
            file.write(f'[receivers.{name}]\nkind = "{kind}"\nurl = "{url}"\n{more}\n')

    return add


def publish(broker, *alerts):
    async def send():
        sender = Sender(broker.access, 1)
        await sender.send_in_order(ALERTS_TOPIC, 0, [(one.id.encode(), encode(one)) for one in alerts])
        await sender.close()

    asyncio.run(send())


def error_of(result):
    [line] = result.stderr.splitlines()
    assert result.returncode == 1 and "SECRET" not in line
    return line


def test_no_receivers(run_here):
    assert "there are no receivers; add [receivers.NAME]" in error_of(run_here("notify"))


@pytest.mark.parametrize(
    ("url", "more", "cause"),
    [
        ("127.0.0.1/SECRET", "", "its url must be http:// or https://"),
        ("http://127.0.0.1:SECRET/", "", "is malformed"),
        ("http://127.0.0.1/", r'headers.Token = "SECRET\n"', "its header Token must be one line"),
        ("http://127.0.0.1/", 'headers."Token: SECRET" = "x"', "a header's name must be"),
    ],
)
def test_a_bad_receiver_is_named_without_its_secrets(run_here, add_receiver, url, more, cause):
    add_receiver("oncall", "webhook", url, more)
    line = error_of(run_here("notify", "--duration", 0))
    assert "receiver 'oncall'" in line and cause in line


def test_an_unreachable_broker(add_receiver):
    add_receiver("oncall", "webhook", f"http://127.0.0.1:{free_port()}")
    address = f"127.0.0.1:{free_port()}"
    assert f"cannot reach Kafka at {address}" in error_of(run("notify", "--duration", 0, "--kafka", address))


def test_the_spool_of_up_is_found_and_secrets_reach_neither_log_nor_store(add_receiver, programs, tmp_path):
    with Hook(lambda body: 403) as hook, Spool(tmp_path / "store/spool", "writer", ALERTS_TOPIC) as spool:
        url = hook.url.replace("//", "//user:SECRET@") + "/SECRET?key=SECRET"
        add_receiver("chat", "slack", url, 'headers.Token = "SECRET"')
        spool.append(b"a", encode(alert()))
        notify = programs.rackpulse("notify", "--heartbeat", tmp_path / "beat")
        notify.wait_for("Receiver chat fails, so its alerts wait: HTTP 403 Forbidden")
        hook.answer = lambda body: 200
        notify.wait_for("Receiver chat accepts alerts again")
        notify.interrupt()
    assert len(hook.accepted) == 1 and (tmp_path / "beat").exists()
    assert "SECRET" not in notify.output
    assert b"SECRET" not in (tmp_path / "store/notify/outbox.sqlite").read_bytes()


def test_the_default_spool_of_process_is_read_only_for_the_store_that_it_feeds(add_receiver, tmp_path):
    node = uuid.uuid4().hex
    folder = spool_of_agent(Settings.from_keys(node=node))
    environment = os.environ | {"RACKPULSE_NODE": node}
    try:
        with Spool(folder, "writer") as samples, Spool(folder, "writer", ALERTS_TOPIC) as alerts:
            samples.append_samples([sample(50, node)])
            alerts.append(b"a", encode(alert()))
        assert run("process", "--duration", 0, env=environment).returncode == 0
        with Hook() as hook:
            add_receiver("oncall", "webhook", hook.url)
            run("notify", "--duration", 0, "--data", tmp_path / "other", env=environment, check=True)
            assert hook.revisions == []
            run("notify", "--duration", 0, env=environment, check=True)
            assert "a1" in hook.revisions
    finally:
        shutil.rmtree(folder)


def test_from_kafka_to_alertmanager_and_a_webhook_across_a_crash(broker, add_receiver, programs, tmp_path):
    with Hook() as pager, Hook(lambda body: 503) as ailing:
        manager = RealAlertmanager(programs, tmp_path, pager)
        manager.start()
        add_receiver("oncall", "alertmanager", manager.url)
        add_receiver("tickets", "webhook", ailing.url)
        notify = programs.rackpulse("notify", "--kafka", broker.address)
        notify.wait_for("Delivering alerts to oncall, tickets")
        publish(broker, alert("a"), alert("b"))
        wait_until(lambda: len(manager.firing()) == 2)
        notify.kill()
        notify.wait()

        publish(broker, alert("a"), resolved("a"))
        ailing.answer = lambda body: 200
        programs.rackpulse("notify", "--kafka", broker.address, "--duration", 0).finish()
    assert ailing.revisions == ["a1", "b1", "a2"]
    assert [one["labels"]["alert_id"] for one in manager.firing()] == ["b"]
