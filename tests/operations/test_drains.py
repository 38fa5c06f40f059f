import pytest

from rackpulse.operations.actor import Actor
from rackpulse.operations.drains import RefusedError
from tests.support.programs import wait_until
from tests.support.stored_alerts import store_alerts


@pytest.mark.parametrize(
    ("meanwhile", "words"),
    [
        (lambda cluster: cluster.set("n1", "drained", "new BIOS"), "only they can release it"),
        (lambda cluster: cluster.drains.drain(cluster.ada, "n1", "fan"), "drained again"),
        (lambda cluster: cluster.ada.request_drain("n1", "wait"), "drained again"),
        (lambda cluster: setattr(cluster, "is_readable", False), "cannot be read"),
    ],
)
def test_a_node_stays_out_if_anything_changes_during_its_checks(cluster, meanwhile, words):
    cluster.drains.drain(cluster.ada, "n1", "fan")
    cluster.during_checks = lambda: meanwhile(cluster)
    with pytest.raises(RefusedError, match=words):
        cluster.drains.undrain(cluster.ada, "n1", "")
    assert (cluster.states["n1"].state, cluster.actions[-1]) == ("drained", ("not_undrained", "n1"))


def test_a_pages_requests_are_carried_out_in_their_authors_name(cluster):
    cluster.ada.request_drain("n1", "fan")
    cluster.serve()
    assert cluster.states["n1"].reason == "rackpulse: fan (ada)"
    cluster.ada.request_undrain("n1")
    cluster.serve()
    wait_until(lambda: cluster.actions[-1] == ("undrain", "n1"))
    assert (cluster.held, {one.author for one in cluster.ada.read().all}) == ([], {"ada"})


def test_a_dry_run_takes_no_requests_and_a_demos_never_reach_the_scheduler(cluster):
    cluster.ada.request_drain("n1", "fan")
    cluster.serve(dry_run=True)
    assert "from_dashboard = true" in cluster.last_reason
    Actor(cluster.store, "ada", "simulated").request_drain("n2", "fan")
    cluster.serve()
    assert cluster.held == []


def test_a_return_that_was_asked_for_before_a_drain_does_not_undo_it(cluster):
    cluster.drains.drain(cluster.ada, "n1", "fan")
    request = cluster.ada.request_undrain("n1")
    cluster.drains.drain(Actor(cluster.store, "bob"), "n1", "hands in the chassis")
    with pytest.raises(RefusedError, match="drained again, by bob"):
        cluster.drains.undrain(cluster.ada, "n1", "", refers_to=request.number)


def test_a_critical_alert_keeps_the_node_out_until_somebody_answers_it(cluster):
    cluster.drains.drain(cluster.ada, "n1", "cable")
    cluster.ada.repair("n1", "reseated")
    store_alerts(cluster.store, again := cluster.fault("n1", rule="port_flapping"))
    with pytest.raises(RefusedError, match=r"port_flapping alert .* still fires"):
        cluster.drains.undrain(cluster.ada, "n1", "")
    cluster.ada.acknowledge(again)
    cluster.drains.undrain(cluster.ada, "n1", "")
    assert cluster.held == []


def test_a_node_that_is_down_is_left_to_an_administrator(cluster):
    cluster.set("n1", "down", "rackpulse: fan")
    with pytest.raises(RefusedError, match="must resume it"):
        cluster.drains.undrain(cluster.ada, "n1", "")
