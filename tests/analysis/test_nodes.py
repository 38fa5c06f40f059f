import pytest

import rackpulse
from rackpulse.analysis.nodes import SNAPSHOT_VIEWS, list_nodes, node_snapshot
from rackpulse.model import MigReading, ProcessReading
from rackpulse.model.catalogue import CPU, GPU, MIG, PROCESS
from rackpulse.model.gpus import remedies
from rackpulse.model.gpus.xid_lines import find_xid
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing, resolved, store_alerts


def state_at(store, last_seen_s, now_s):
    with connect_views(store.folder, SNAPSHOT_VIEWS) as connection:
        return node_snapshot(connection, "n1", at(last_seen_s), at(now_s))


def test_nodes_come_in_natural_order_with_their_firing_alerts(store):
    names = ("n10", "n2", "m")
    ingest(store, *(sample(0, node, cpu={}) for node in names))
    store_alerts(store, firing("a", node="n2"), resolved(firing("b", node="m"), 1))
    with rackpulse.connect(store.folder) as connection:
        nodes = list_nodes(connection)
    assert [(node["node"], len(node["alerts"])) for node in nodes] == [("m", 0), ("n2", 1), ("n10", 0)]


def test_only_recent_growth_counts_and_a_silent_source_is_stale_on_a_live_node(store):
    errors = {0: 40, 100: 45, 1500: 45, 1600: 47, 2000: 50}
    ingest(
        store,
        *(
            sample(
                second,
                cpu={"cores": 1},
                nic={"symbol_errors": count},
                gpu={"processes": 0} if second < 2000 else None,
            )
            for second, count in errors.items()
        ),
    )
    state = state_at(store, 2000, 2005)
    assert [(port["symbol_errors"], port["symbol_errors_total"]) for port in state.ports] == [(5, 50)]
    assert [state.is_stale(*state.latest[family]) for family in (CPU, GPU)] == [False, True]
    assert state.free_gpus is None


def test_what_has_ended_is_not_shown_as_running(store):
    before = {"process": [ProcessReading(0, 7)], "mig": [MigReading(0, "GPU-a", 1)]}
    ingest(
        store,
        sample(0, gpu={"mig_instances": 1}, **before),
        sample(10, gpu={}, process=[ProcessReading(0, 8)]),
    )
    state = state_at(store, 10, 10)
    assert ([group["pgid"] for group in state.latest[PROCESS]], state.latest[MIG]) == ([8], [])


@pytest.mark.parametrize(
    ("third", "free"),
    [({"state": "lost"}, 1), ({"processes": 0}, 2), ({"processes": 0, "ecc_uncorrected": 1}, 1), ({}, None)],
)
def test_a_gpu_is_free_only_if_it_works_and_is_known_to_be_unused(store, third, free):
    gpus = [{"processes": 0}, {"processes": 2}, third]
    ingest(
        store,
        sample(
            0, gpu=[{"uuid": str(n), "device": str(n), "state": "ok"} | gpu for n, gpu in enumerate(gpus)]
        ),
    )
    assert state_at(store, 0, 1).free_gpus == free


def test_a_storm_of_harmless_xids_does_not_hide_the_one_that_began_it(store):
    xids = [(0, 48), *((bus, code) for bus in range(8) for code in (45, 43))]
    one = sample(0, origin="imported")
    one.events = [
        find_xid(f"NVRM: Xid (PCI:0000:{bus:02}:00): {code}, x", one.ts_us + n)
        for n, (bus, code) in enumerate(xids)
    ]
    ingest(store, one)
    events = state_at(store, 0, 0).events
    assert (events[-1]["code"], len(events), events[0]["rows_in_all"]) == (48, 5, 17)
    with rackpulse.connect(store.folder) as connection:
        assert [(node["node"], node["gpus"]) for node in list_nodes(connection)] == [("n1", 0)]


def test_a_gpus_events_give_one_remedy_and_none_beside_its_alert(store):
    one = sample(0, origin="imported")
    one.events = [
        find_xid(f"NVRM: Xid (PCI:0000:{bus:02}:00): {code}, x", one.ts_us + n)
        for n, (bus, code) in enumerate([(1, 48), (1, 63), (1, 45), (1, 94), (2, 13)])
    ]
    ingest(store, one)

    def advice():
        return {event["code"]: event["action"] for event in state_at(store, 0, 0).events if event["action"]}

    assert advice() == {48: remedies.RESET, 13: remedies.RESTART_APPLICATION}
    store_alerts(store, firing("a", "gpu_lost", node="n1", device="0000:01:00", action=remedies.REBOOT))
    assert advice() == {13: remedies.RESTART_APPLICATION}


def test_an_old_faults_remedy_stays_with_its_own_xid(store):
    one = sample(0, origin="imported")
    lines = [
        (-30 * 86_400, "79, x"),
        (0, "13, x"),
        (-3600, "154, changed from 0x0 (None) to 0x1 (GPU Reset Required)"),
    ]
    one.events = [find_xid(f"NVRM: Xid (PCI:0000:01:00): {text}", one.ts_us + s * 10**6) for s, text in lines]
    ingest(store, one)
    assert [(one["code"], one["action"], one["is_harmless"]) for one in state_at(store, 0, 0).events] == [
        (13, remedies.RESTART_APPLICATION, True),
        (154, remedies.RESET, False),
        (79, remedies.REBOOT, False),
    ]


def test_a_replaced_gpu_is_not_listed_beside_its_successor_and_a_row_dated_ahead_is_stale(store):
    ingest(store, sample(0, gpu={"uuid": "old"}), sample(100, gpu={"uuid": "new"}))
    state = state_at(store, 100, 0)
    assert [(gpu["uuid"], state.is_stale(gpu)) for gpu in state.latest[GPU]] == [("new", True)]


def test_an_alert_about_several_nodes_shows_on_each_of_them(store):
    ingest(store, *(sample(0, node, cpu={}) for node in ("n1", "n2", "n3")))
    store_alerts(
        store,
        firing("all", "job_hang", node=None, evidence={"nodes": ["n1", "n2"]}),
        firing("others", "job_hang", node=None, evidence={"nodes": ["n2"]}),
        firing("culprit", "job_straggler", node="n3", evidence={"nodes": ["n1", "n3"]}),
    )
    with rackpulse.connect(store.folder) as connection:
        ids = {node["node"]: {alert.id for alert in node["alerts"]} for node in list_nodes(connection)}
    assert ids == {"n1": {"all"}, "n2": {"all", "others"}, "n3": {"culprit"}}
    assert [alert.id for alert in state_at(store, 0, 0).alerts] == ["all"]
