import json
from datetime import UTC, datetime, timedelta

import pytest

from rackpulse.config.alerts import Receiver
from rackpulse.sinks.notify import worker
from tests.support.programs import wait_until
from tests.support.receivers import STARTED_AT, RealAlertmanager, alert, resolved


@pytest.fixture
def manager(programs, tmp_path, hook):
    manager = RealAlertmanager(programs, tmp_path, pager=hook)
    manager.start()
    return manager


@pytest.fixture
def tell(notify, manager):
    """Delivers the alerts, and gives what then fires."""

    def tell(*alerts):
        notify.run(*alerts, one=Receiver("alertmanager", manager.url))
        return manager.firing()

    return tell


def labels(firing, *names):
    return sorted(tuple(one["labels"].get(name) for name in names) for one in firing)


def test_an_alert_pages_with_its_text_unchanged_and_is_resolved(tell, hook):
    text = '{{ .Receiver }} "quoted" <b>é</b>\nnext line'
    [firing] = tell(alert(node='n"1}', job_id="7", jobs=("7", "8"), summary=text))
    assert firing["labels"] == {
        "alertname": "gpu_lost",
        "alert_id": "a",
        "severity": "warning",
        "origin": "measured",
        "node": 'n"1}',
        "device": "3",
        "job_id": "7",
    }
    assert json.loads(firing["annotations"].pop("evidence")) == {"xid": 79}
    assert firing["annotations"].pop("url") == "https://rp.example.org/alerts?alert=a"
    assert firing["annotations"] == {"summary": text, "action": "Drain the node", "jobs": "7, 8"}
    assert datetime.fromisoformat(firing["startsAt"]) == STARTED_AT
    wait_until(lambda: hook.accepted)

    assert tell(resolved(node='n"1}', job_id="7")) == []
    wait_until(lambda: len(hook.accepted) == 2)
    assert [page["status"] for page in hook.accepted] == ["firing", "resolved"]
    assert datetime.fromisoformat(hook.accepted[1]["alerts"][0]["endsAt"]) == resolved().resolved_at


def test_the_old_labels_end_when_they_change_and_other_episodes_go_on(tell):
    names = ("alert_id", "severity", "node")
    other = ("b", "warning", "n1")
    assert labels(tell(alert(node=None), alert("b")), *names) == [("a", "warning", None), other]
    assert labels(tell(alert("a", 2, severity="critical")), *names) == [("a", "critical", "n1"), other]
    assert labels(tell(alert("a", 3)), *names) == [("a", "warning", "n1"), other]
    assert labels(tell(resolved("a", 4, node="n2")), *names) == [other]


def test_a_silence_ends_the_alert_until_it_is_lifted(tell):
    assert len(tell(alert())) == 1
    assert tell(alert("a", 2, silenced=True)) == []
    assert tell() == []  # Each start refreshes what fires.
    assert len(tell(alert("a", 3))) == 1


def test_an_alert_from_a_clock_that_runs_ahead_fires_and_ends_now(tell):
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    assert len(tell(alert(started_at=tomorrow))) == 1
    assert tell(alert("a", 2, state="resolved", started_at=tomorrow, resolved_at=tomorrow)) == []


def test_firing_alerts_are_refreshed_and_come_back_after_a_crash(notify, manager, monkeypatch):
    monkeypatch.setattr(worker, "REFRESH_EVERY_S", 0.2)
    names = [f"{number:02}" for number in range(70)]  # More than one post holds.
    notify.publish(*map(alert, names))

    def leases():
        return {one["labels"]["alert_id"]: one["endsAt"] for one in manager.firing()}

    with notify.running(one=Receiver("alertmanager", f"{manager.url}/api/v2/alerts")):
        wait_until(lambda: len(leases()) == len(names))
        before = leases()
        wait_until(lambda: all(ends_at > before[name] for name, ends_at in leases().items()))
        manager.kill()
        notify.publish(resolved("00"))
        manager.start()
        wait_until(lambda: leases().keys() >= set(names[1:]))
    assert sorted(leases()) == names[1:]
