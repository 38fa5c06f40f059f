from datetime import timedelta

import pytest

from rackpulse.config.alerts import Receiver
from rackpulse.operations.actor import Actor
from rackpulse.sinks.notify import service
from rackpulse.sinks.notify.site import Site
from tests.support.programs import wait_until
from tests.support.receivers import alert, resolved

LABELS = {"rack": {"r1": "n[0-500]", "r2": "gpu*"}, "cluster": {"east": "*"}}


def port_down(number, made=alert):
    return made(f"p{number}", rule="port_down", severity="critical", node=f"n{number}", device="mlx5_3")


@pytest.fixture(autouse=True)
def _labelled(notify):
    notify.site = Site("https://rp.example.org", LABELS)


def test_a_failed_switch_is_one_digest_and_a_lost_gpu_does_not_wait_for_it(notify, hook):
    notify.publish(*map(port_down, range(501)), alert("lost", severity="critical", node="gpu7"))
    notify.run(chat=Receiver("slack", hook.url))
    digest, lost = (body["text"] for body in hook.accepted)
    assert "501 alerts of port_down on 501 nodes: n[0-500]" in digest
    assert "All share: rack r1, cluster east, device mlx5_3" in digest
    assert "https://rp.example.org/alerts?rule=port_down" in digest
    assert "gpu_lost on gpu7 3 (rack r2, cluster east)" in lost
    assert lost.endswith("https://rp.example.org/alerts?alert=lost")
    notify.publish(*(port_down(number, resolved) for number in range(501)))
    notify.run(chat=Receiver("slack", hook.url))
    assert len(hook.accepted) == 3 and "RESOLVED: 501 alerts" in hook.accepted[2]["text"]


def test_a_storm_that_trickles_in_gathers_while_another_fault_goes_at_once(notify, hook):
    with notify.running(chat=Receiver("slack", hook.url)):
        for number in range(3):
            notify.publish(port_down(number))
            wait_until(lambda number=number: len(hook.accepted) > number)
        notify.publish(*map(port_down, range(3, 40)), alert("lost", node="gpu7"))
        wait_until(lambda: len(hook.accepted) >= 4)
    assert ["gpu_lost" in body["text"] for body in hook.accepted] == [False] * 3 + [True, False]
    assert "37 alerts" in hook.accepted[4]["text"]


def test_a_webhook_gets_every_alert_with_the_different_one_near_the_front(notify, hook):
    notify.publish(*map(port_down, range(50)), alert("lost", severity="critical", node="gpu7"))
    notify.run(pager=Receiver("webhook", hook.url))
    assert (len(hook.accepted), hook.accepted[1]["id"]) == (51, "lost")
    assert hook.accepted[1]["url"] == "https://rp.example.org/alerts?alert=lost"
    assert hook.accepted[1]["labels"] == {"rack": "r2", "cluster": "east"}


@pytest.mark.parametrize(
    ("filters", "ids"),
    [
        ({"rules": ("gpu_*",)}, {"lost", "other"}),
        ({"labels": {"rack": ("r1",)}}, {"p1"}),
        ({"labels": {"rack": ("r*",), "cluster": ("east",)}, "rules": ("gpu_lost",)}, {"lost"}),
    ],
)
def test_a_receiver_filters_on_rules_and_labels(notify, hook, filters, ids):
    alerts = port_down(1), alert("lost", node="gpu7"), alert("other", node="login")
    notify.run(*alerts, pager=Receiver("webhook", hook.url, **filters))
    assert {body["id"] for body in hook.accepted} == ids


def test_a_silence_holds_back_what_is_queued_until_it_is_removed(notify, hook, store, monkeypatch):
    monkeypatch.setattr(service, "SILENCES_EVERY_S", 0.05)
    notify.data, ada = store.folder, Actor(store, "ada")
    silence = ada.silence("n1", [], timedelta(hours=1), "known")
    with notify.running(pager=Receiver("webhook", hook.url)):
        notify.publish(alert("a"), alert("b", node="n2"))
        wait_until(lambda: hook.accepted)
        assert hook.revisions == ["b1"]
        ada.unsilence(silence.number)
        wait_until(lambda: hook.revisions == ["b1", "a1"])


def test_a_chat_is_reminded_of_an_alert_that_outlasts_its_silence(notify, hook):
    for revision, is_silenced in enumerate([False, True, False], 1):
        notify.run(alert("a", revision, silenced=is_silenced), chat=Receiver("slack", hook.url))
    assert ["(update)" in body["text"] for body in hook.accepted] == [False, True]
