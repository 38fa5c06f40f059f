import asyncio

import pytest

from rackpulse.config.alerts import Receiver
from rackpulse.sinks.notify import worker
from tests.support.programs import wait_until
from tests.support.receivers import alert, resolved


@pytest.fixture
def receiver(hook):
    return Receiver("webhook", hook.url)


@pytest.mark.parametrize(
    ("alerts", "told"),
    [
        ([resolved(), alert()], []),
        ([alert(severity="info"), resolved(severity="info")], []),
        (
            [alert(severity="info"), alert("a", 2), alert("a", 3, severity="info"), resolved("a", 4)],
            ["a2", "a3", "a4"],
        ),
        ([alert(silenced=True), resolved()], []),
        ([alert(silenced=True), alert("a", 2)], ["a2"]),
        (
            [alert(), *(alert("a", n, silenced=True) for n in (2, 3)), resolved("a", 4, silenced=True)],
            ["a1", "a2"],
        ),
        ([alert(), alert("a", 2, silenced=True), alert("a", 3), resolved("a", 4)], ["a1", "a2", "a3", "a4"]),
    ],
    ids=[
        "first seen resolved",
        "too mild",
        "grave for a while",
        "silenced while it fired",
        "silenced at first",
        "silenced to its end",
        "silenced for a while",
    ],
)
def test_which_revisions_are_delivered(notify, hook, receiver, alerts, told):
    notify.run(*alerts, one=receiver)
    assert hook.revisions == told


def test_pauses_double_up_to_a_limit_obey_the_receiver_and_start_over(notify, hook, receiver, monkeypatch):
    pauses_s, sleep = [], asyncio.sleep

    async def note_pause(pause_s):
        if asyncio.current_task().get_coro().__qualname__ == "DeliveryWorker.run" and pause_s:
            pauses_s.append(pause_s)
            pause_s = 0
        await sleep(pause_s)

    statuses = iter([500, 503, 401, 404, 302, 429, 200, 500, 200])

    def answer(body):
        status = next(statuses)
        hook.headers = {"Retry-After": "90"} if status == 429 else {"Location": "/elsewhere"}
        return status

    hook.answer = answer
    monkeypatch.setattr(asyncio, "sleep", note_pause)
    notify.run(alert("a"), alert("b"), one=receiver)
    assert pauses_s == [worker.FIRST_PAUSE_S * n for n in (1, 2, 4, 8, 8)] + [90, worker.FIRST_PAUSE_S]
    assert [(one.path, one.body["id"]) for one in hook.requests] == [("/", "a")] * 7 + [("/", "b")] * 2


def test_a_message_that_alone_is_refused_is_reported_and_given_up(notify, hook, receiver, caplog):
    hook.answer = lambda body: 422 if body["id"] == "b" else 200
    notify.run(alert("a"), alert("b"), resolved("b"), alert("c"), alert("d"), one=receiver)
    assert hook.revisions == ["a1", "c1", "d1"]
    assert (
        "Receiver one refused revision 1 of alert b again but accepts others, so it is dropped: HTTP 422"
        in caplog.text
    )
    assert "next run" not in caplog.text


def test_a_receiver_that_refuses_everything_for_a_while_loses_nothing(notify, hook, receiver, caplog):
    hook.answer = lambda body: 400
    with notify.running(one=receiver):
        notify.publish(alert("a"), resolved("a"), alert("b"))
        wait_until(lambda: any(one.body["id"] == "b" for one in hook.requests))
        hook.answer = lambda body: 200
        wait_until(lambda: len(hook.revisions) == 3)
    assert hook.revisions == ["a1", "a2", "b1"]
    assert "HTTP 400 Bad Request" in caplog.text and "dropped" not in caplog.text


def test_a_refused_revision_is_not_tried_again_after_a_later_one(notify, hook, receiver):
    hook.answer = lambda body: 413 if body["revision"] == 1 else 200
    notify.run(alert(), alert("a", 2), resolved("a", 3), one=receiver)
    assert [one.body["revision"] for one in hook.requests][-2:] == [2, 3]
