"""With the store in a bucket, notify can go on from any machine."""

import math

import pytest

from rackpulse.config.alerts import Receiver
from rackpulse.sinks.notify import outbox_copy
from rackpulse.sinks.notify.outbox import open_outbox
from rackpulse.sinks.storage import leases, s3_access
from rackpulse.sinks.storage.opening import open_storage
from tests.support.programs import wait_until
from tests.support.receivers import alert, resolved
from tests.support.s3_proxy import throttle


@pytest.fixture
def move(notify, proxy, bucket, tmp_path, monkeypatch):
    """Call it to leave the local disk behind."""
    monkeypatch.setattr(outbox_copy, "SAVE_EVERY_S", 0.05)
    monkeypatch.setattr(s3_access, "MAX_RETRIES", 0)
    notify.data, machines = bucket, iter("abc")
    return lambda: monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / next(machines)))


def test_another_machine_delivers_what_waited_and_what_came_meanwhile_and_repeats_nothing(notify, hook, move):
    receiver = Receiver("webhook", hook.url)
    with notify.running(drain_s=0.2, one=receiver):
        notify.publish(alert("a"))
        wait_until(lambda: hook.revisions)
        hook.answer = lambda _: 503
        notify.publish(alert("b"), resolved("b"))
        wait_until(lambda: len(hook.requests) > 1)
    move()
    hook.answer = lambda _: 200
    notify.publish(alert("c"), resolved("c"))
    notify.run(one=receiver)
    assert hook.revisions == ["a1", "b1", "b2", "c1", "c2"]


def test_a_notify_that_loses_the_bucket_delivers_on_and_its_successor_loses_nothing(
    notify, hook, move, proxy, monkeypatch, caplog
):
    receiver = Receiver("webhook", hook.url)
    with notify.running(drain_s=0.2, one=receiver):
        wait_until(lambda: open_storage(notify.data).get(outbox_copy.KEY))
        proxy.fail(
            ".", throttle, math.inf
        )  # It can neither save nor release its lease, as if it were killed.
        wait_until(lambda: "the outbox cannot be saved" in caplog.text)
        notify.publish(alert("a"))
        wait_until(lambda: hook.revisions)
        hook.answer = lambda _: 503
        notify.publish(alert("b"), resolved("b"))
    move()
    proxy.mend()
    monkeypatch.setattr(leases, "EXPIRES_AFTER_S", 2)
    hook.answer = lambda _: 200
    notify.run(one=receiver)
    assert hook.revisions == ["a1", "a1", "b1", "b2"]


def test_an_outbox_moves_with_a_plain_copy_even_if_it_was_not_closed(notify, hook, move, bucket, tmp_path):
    storage, receiver = open_storage(bucket), Receiver("webhook", hook.url)
    with open_outbox(tmp_path / "open") as outbox:
        outbox.register("one", "webhook")
        for path in (tmp_path / "open").iterdir():
            storage.put(f"notify/{path.name}", path.read_bytes())
    notify.publish(alert("a"), resolved("a"))
    notify.run(one=receiver)
    notify.publish(alert("b"), resolved("b"))
    (tmp_path / "notify").mkdir()
    for one in storage.list("notify"):
        (tmp_path / one.key).write_bytes(storage.get(one.key))
    notify.data = tmp_path
    notify.run(one=receiver)
    assert hook.revisions == ["a1", "a2", "b1", "b2"]
