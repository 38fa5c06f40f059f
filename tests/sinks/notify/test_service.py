import json
import time

from rackpulse.config.alerts import Receiver
from rackpulse.model import encode
from rackpulse.sinks.notify import endpoint, service
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.folder_copies import inode_of
from rackpulse.sinks.storage.location import Location, save_location
from tests.support.programs import wait_until
from tests.support.receivers import Hook, alert, resolved
from tools.local_kafka import free_port


def to(hook, **options):
    return Receiver("webhook", hook.url, **options)


def test_a_webhook_gets_the_topics_own_json_with_a_key_and_the_headers(notify, hook):
    newer = json.loads(encode(alert("é/1", 7))) | {"field_of_a_later_release": 1}
    receiver = Receiver("webhook", f"{hook.url}/in?x=1", headers={"Authorization": "Bearer t"})
    notify.run(json.dumps(newer).encode(), one=receiver)
    [request] = hook.requests
    added = {"url": "https://rp.example.org/alerts?alert=%C3%A9%2F1", "labels": {}}
    assert (request.path, request.body) == ("/in?x=1", newer | added)
    wanted = {"Idempotency-Key": "%C3%A9%2F1:7", "Authorization": "Bearer t"}
    assert request.headers.items() >= (wanted | {"Content-Type": "application/json"}).items()


def test_repeated_and_older_revisions_are_dropped_also_after_a_restart(notify, hook):
    notify.run(alert("a", 1), alert("a", 1), alert("a", 3), alert("a", 2), alert("b", 1), one=to(hook))
    notify.run(alert("b", 1), resolved("a", 4), alert("a", 1), resolved("a", 4), one=to(hook))
    assert hook.revisions == ["a1", "a3", "b1", "a4"]


def test_what_came_and_went_while_notify_was_away_is_delivered(notify, hook):
    notify.run(one=to(hook))
    notify.publish(alert(), resolved())
    notify.run(one=to(hook))
    assert hook.revisions == ["a1", "a2"]


def test_a_new_receiver_gets_what_fires_now_and_no_history(notify, hook):
    notify.publish(alert("a"), alert("b"), resolved("a"), alert("b", 2))
    notify.run(one=to(hook))
    with Hook() as later:
        notify.run(resolved("b", 3), one=to(hook), two=to(later))
    assert hook.revisions == later.revisions == ["b2", "b3"]


def test_a_dead_and_a_mute_receiver_block_nobody_and_keep_their_backlog(notify, hook, caplog, monkeypatch):
    monkeypatch.setattr(endpoint, "TIMEOUT_S", 3600)
    port = free_port()
    alerts = [one for name in "abc" for one in (alert(name), resolved(name))]
    everything = ["a1", "a2", "b1", "b2", "c1", "c2"]
    with Hook(lambda body: None) as mute:
        receivers = {
            "dead": Receiver("webhook", f"http://127.0.0.1:{port}"),
            "mute": to(mute),
            "ok": to(hook),
        }
        with notify.running(drain_s=0.5, **receivers):
            notify.publish(*alerts)
            wait_until(lambda: hook.revisions == everything and mute.requests and "refused" in caplog.text)
        assert caplog.text.count("Receiver dead fails, so its alerts wait: Connection refused") == 1
        assert "receiver mute, which wait for the next run: 6" in caplog.text
        mute.answer = lambda body: 200
        with Hook(port=port) as revived:
            notify.run(**receivers)
    assert revived.revisions == mute.revisions == everything


def test_a_corrected_url_gets_the_backlog_and_a_removed_receiver_is_forgotten(notify, hook):
    with Hook(lambda body: 404) as wrong, notify.running(drain_s=0.2, one=to(wrong), two=to(wrong)):
        notify.publish(alert(), resolved())
        wait_until(lambda: wrong.requests)
    notify.run(one=to(hook))
    notify.run(one=to(hook), two=to(hook))
    assert hook.revisions == ["a1", "a2"]


def test_bad_messages_are_reported_and_skipped(notify, hook, caplog):
    no_zone = encode(alert("b")).replace(b"Z", b"")
    notify.publish(b"", b"{", b'{"id": "x"}', no_zone, alert("c", 2**63), alert())
    notify.run(one=to(hook))
    assert hook.revisions == ["a1"]
    assert "bad messages on the alerts topic: 5" in caplog.text


def test_a_copy_waits_again_while_the_original_is_back(notify, hook, tmp_path, caplog):
    def record(*, is_standby):
        location = Location(str(tmp_path), inode_of(tmp_path), "group", is_standby=is_standby)
        save_location(FolderStorage(tmp_path), location)

    (tmp_path / "tables").mkdir()
    record(is_standby=False)
    with notify.running(one=to(hook)):
        notify.publish(alert("a"))
        wait_until(lambda: hook.revisions == ["a1"])
        record(is_standby=True)
        wait_until(lambda: "is a copy of the store" in caplog.text)
        notify.publish(alert("b"))
        time.sleep(10 * service.POLL_S)
        assert "b1" not in hook.revisions
        record(is_standby=False)
        wait_until(lambda: "b1" in hook.revisions)
