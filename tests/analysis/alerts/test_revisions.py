from rackpulse.analysis.alerts.revisions import AlertFollower, alert_revisions
from tests.support.stored_alerts import firing, resolved, store_alerts


def test_a_follower_gets_what_is_firing_and_then_each_revision_once(store):
    old, lasting, brief = firing("old"), firing("lasting"), firing("brief", second=20)
    store_alerts(store, old, resolved(old, 5), lasting)
    follower = AlertFollower(store.folder)
    assert (follower.poll(), follower.poll()) == ([lasting], [])

    store_alerts(store, lasting, brief, resolved(brief, 30), resolved(lasting, 25))
    assert follower.poll() == [brief, resolved(lasting, 25), resolved(brief, 30)]
    assert alert_revisions(store.folder, "lasting") == [lasting, resolved(lasting, 25)]


def test_a_follower_of_an_empty_store_misses_no_alert_that_is_over_at_once(store):
    follower, brief = AlertFollower(store.folder), firing("brief")
    assert follower.poll() == []
    store_alerts(store, brief, resolved(brief, 1))
    assert follower.poll() == [brief, resolved(brief, 1)]
