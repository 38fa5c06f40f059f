import json

from rackpulse.model import ALERTS_TOPIC, decode_alert
from rackpulse.sinks.store import Store
from tests.support.samples import at, ingest, query, sample


def alerts(store, *messages):
    outgoing = ingest(store, *messages)
    assert all(
        (one.topic, one.key.decode()) == (ALERTS_TOPIC, json.loads(one.payload)["id"]) for one in outgoing
    )
    return [decode_alert(one.payload) for one in outgoing]


def errors(second, symbol_errors, **fields):
    return sample(second, nic={"symbol_errors": symbol_errors} | fields)


def test_old_errors_resets_and_congestion_raise_nothing(store):
    congested = [
        errors(n, count, port_xmit_discards=n, port_xmit_wait=n) for n, count in enumerate([900, 900, 0])
    ]
    assert alerts(store, *congested) == []


def test_an_episode_fires_once_and_resolves_after_ten_quiet_minutes_across_restarts(store):
    [firing] = alerts(store, errors(0, 900), errors(1, 903), errors(2, 904))
    assert (firing.state, firing.severity, firing.revision, firing.started_at) == (
        "firing",
        "warning",
        1,
        at(1),
    )
    assert firing.summary == "n1 mlx5_0 port 1: symbol_errors grew by 3"
    assert alerts(store, errors(300, 905), errors(899, 905)) == []

    resolved, again = alerts(store, errors(900, 905), errors(901, 906))
    assert (resolved.id, resolved.revision, resolved.resolved_at) == (firing.id, 2, at(900))
    assert resolved.evidence["increases"] == {"symbol_errors": 5}
    assert query(
        store, "select id, state, evidence.totals.symbol_errors::int from alerts order by started_at"
    ) == [
        (firing.id, "resolved", 905),
        (again.id, "firing", 906),
    ]


def test_an_unreadable_counter_does_not_resolve_its_alert(store):
    assert [one.state for one in alerts(store, errors(0, 0), errors(1, 1), errors(700, None))] == ["firing"]


def test_a_worse_counter_revises_the_same_alert(store):
    first, second = alerts(
        store, errors(0, 0, link_downed=0), errors(1, 1, link_downed=0), errors(2, 1, link_downed=1)
    )
    assert (second.id, second.revision, second.severity) == (first.id, 2, "critical")
    assert "Drain" in second.action


def test_a_counter_that_leaps_to_its_limit_fires(store):
    [alert] = alerts(store, errors(0, 35), errors(1, 65535, saturated="symbol_errors"))
    assert alert.summary.endswith("symbol_errors grew by at least 65500")


def test_a_gpu_is_named_by_index_and_uuid(store):
    [alert] = alerts(store, *(sample(n, gpu={"ecc_uncorrected": n, "device": "3"}) for n in range(2)))
    assert (alert.severity, alert.device, alert.evidence["uuid"]) == ("critical", "3", "GPU-a")


def test_a_replay_gives_the_same_messages_and_they_have_the_views_columns(store, tmp_path):
    other = Store(tmp_path / "other")
    other.prepare()
    [message] = ingest(store, errors(0, 0), errors(1, 1))
    assert ingest(other, errors(0, 0)) + ingest(other, errors(1, 1)) == [message]
    assert list(json.loads(message.payload)) == [name for name, *_ in query(store, "describe alerts")]


def test_growth_seen_by_a_clock_that_was_ahead_still_resolves(store):
    ahead = sample(10**8, nic={"symbol_errors": 1}, clock_s=1001, sequence=1)
    raised = alerts(store, errors(0, 0), ahead, errors(2, 1), errors(602, 1))
    assert [one.state for one in raised] == ["firing", "resolved"]
