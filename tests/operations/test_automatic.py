from datetime import timedelta
from unittest.mock import patch

import pytest

from rackpulse.config.loading import load_settings
from rackpulse.config.watching import CurrentSettings, SettingsWatcher
from rackpulse.model import NodeStateRecord
from rackpulse.operations import automatic
from rackpulse.operations.service import DrainService
from rackpulse.system.errors import RackpulseError


def test_by_default_it_only_says_what_it_would_have_done_and_the_file_is_followed(cluster, tmp_path):
    def serve(text, *faults):
        file.write_text(text)
        for _ in range(2):  # A change counts once it has been seen twice.
            service.run_once([])
        service.run_once(faults)

    (file := tmp_path / "site.toml").touch()
    watcher = SettingsWatcher(file, lambda: load_settings(config=file))
    service = DrainService(cluster.store, cluster.drains, CurrentSettings(watcher.load(), watcher))
    serve("", cluster.fault("n0"))
    serve('drain.rules = ["gpu_lost"]', cluster.fault("n1"))
    serve("drain.dry_run = flase", cluster.fault("n2"))
    serve('drain = {rules = ["*"], dry_run = false}', cluster.fault("n3"))
    assert cluster.actions == [("would_drain", "n1"), ("would_drain", "n2"), ("drain", "n3")]
    assert cluster.held == ["n3"]


def test_a_dry_run_keeps_to_the_limit_too(cluster):
    faults = [cluster.fault(f"n{number}") for number in range(3)]
    for count in range(1, 4):
        cluster.serve(*faults[:count], dry_run=True, most_held_pct=2)
    assert [kind for kind, _ in cluster.actions] == ["would_drain", "would_drain", "not_drained"]


def test_a_drain_that_timed_out_is_tried_again_after_a_pause(cluster, monkeypatch):
    fault = cluster.fault("n1")
    with patch.object(cluster, "drain", side_effect=OSError("Socket timed out")):
        cluster.serve(fault)
    cluster.serve(fault)
    assert cluster.actions == [("not_drained", "n1")]
    monkeypatch.setattr(automatic, "RETRY_AFTER", timedelta())
    cluster.serve(fault)
    assert cluster.held == ["n1"]


def test_a_drain_that_an_administrator_takes_over_ends_only_with_the_nodes_return(cluster):
    cluster.serve(cluster.fault("n1"))
    for state in [("drained", "RMA 123"), ("down", "RMA 123"), ("idle",), ("idle",)]:
        cluster.set("n1", *state)
        cluster.serve()
    assert [kind for kind, _ in cluster.actions] == ["drain", "drain_taken", "drain_ended"]


def test_a_node_is_drained_once_and_no_text_of_its_own_goes_to_the_scheduler(cluster):
    fault = cluster.fault("n1", id="abcdef0123456789", summary="$(reboot)", device="`reboot`")
    cluster.serve(fault)
    cluster.serve(fault)
    assert cluster.actions == [("drain", "n1")]
    assert cluster.states["n1"].reason == "rackpulse: gpu_lost alert abcdef01 (rackpulse)"


@pytest.mark.parametrize(
    "fields",
    [
        {"ago_s": 601},
        {"ago_s": -601},
        {"origin": "imported"},
        {"origin": "simulated"},
        {"rule": "lustre", "evidence": {"last_row_at": "2026-01-01T00:00:00Z"}},
        {"silenced": True},
        {"severity": "warning"},
        {"rule": "job_hang"},
        {"rule": "clock_skew"},
        {"rule": "pipeline_outage"},
    ],
    ids=str,
)
def test_what_drains_nothing(cluster, fields):
    cluster.serve(cluster.fault("n1", **fields), cluster.fault("n2", ago_s=590))
    assert cluster.held == ["n2"]


def test_only_the_chosen_rules_drain(cluster):
    cluster.serve(cluster.fault("n1", rule="xid"), cluster.fault("n2", rule="gpu_ecc"), rules=("gpu_*",))
    assert cluster.held == ["n2"]


def test_a_silent_node_is_not_drained_while_the_pipeline_is_in_doubt(cluster):
    silent = cluster.fault("n1", rule="node_silent")
    cluster.serve(silent, cluster.fault(None, rule="pipeline_outage"))
    assert cluster.held == []
    cluster.serve(silent)
    assert cluster.held == ["n1"]


def test_a_person_who_has_answered_an_alert_overrules_us_before_any_processor_knows(cluster):
    faults = [cluster.fault(f"n{number}") for number in range(4)]
    cluster.ada.acknowledge(faults[0])
    cluster.ada.silence("n1", [], timedelta(hours=1), "known")
    cluster.ada.repair("n2", "reseated")
    cluster.serve(*faults)
    assert cluster.held == ["n3"]


def test_a_node_that_a_person_resumes_stays_in_service_until_a_new_fault(cluster):
    first, second = cluster.fault("n1"), cluster.fault("n1", rule="xid")
    cluster.serve(first)
    cluster.set("n1", "idle")
    cluster.serve(first, second)
    assert (cluster.held, cluster.actions[-1]) == ([], ("drain_ended", "n1"))
    cluster.serve(first, second, cluster.fault("n1", rule="gpu_ecc"))
    assert cluster.held == ["n1"]


@pytest.mark.parametrize(
    ("state", "reason"),
    [("drained", "new BIOS"), ("drained", None), ("down", "Not responding"), ("unknown", None)],
)
def test_a_state_that_is_not_ours_or_not_understood_is_left_alone(cluster, state, reason):
    cluster.set("n1", state, reason)
    before = cluster.read_states()
    cluster.serve(cluster.fault("n1"), cluster.fault("elsewhere"))
    assert cluster.states == before
    assert cluster.actions == [("not_drained", "n1"), ("not_drained", "elsewhere")]


def test_nothing_is_done_or_forgotten_while_the_states_cannot_be_read(cluster):
    fault, cluster.is_readable = cluster.fault("n1"), False
    with pytest.raises(RackpulseError, match="Unable to contact"):
        cluster.serve(fault)
    assert cluster.actions == []
    cluster.is_readable = True
    cluster.serve(fault)
    assert cluster.held == ["n1"]


def test_no_more_than_the_share_of_nodes_is_held(cluster):
    cluster.set("n99", "drained", "somebody else's, which does not count")
    cluster.serve(*(cluster.fault(f"n{number}") for number in range(7)))
    assert len(cluster.held) == 5
    assert cluster.last_reason == "rackpulse holds 5 of 100 nodes, and most_held_pct allows 5"


def test_a_node_that_keeps_failing_is_left_to_a_person(cluster):
    for _ in range(2):
        cluster.serve(cluster.fault("n1"))
        cluster.drains.undrain(cluster.ada, "n1", "")
    cluster.serve(cluster.fault("n1"))
    assert (cluster.held, cluster.last_reason) == ([], "it was drained 2 times in 3 days already")


def test_a_fault_on_every_node_trips_the_breaker_until_a_person_resets_it(cluster):
    storm = [cluster.fault(node) for node in cluster.states]
    cluster.serve(*storm)
    assert (cluster.held, cluster.actions) == ([], [("breaker_trip", "n[0-99]")])
    lone = cluster.fault("n1", rule="xid")
    cluster.serve(lone)
    assert (cluster.held, cluster.last_reason) == ([], "the breaker has tripped")
    cluster.ada.reset_breaker("it was the driver")
    cluster.serve(*storm, lone, cluster.fault("n7", rule="gpu_ecc"))
    assert cluster.held == ["n7"]


def test_a_burst_that_comes_node_by_node_trips_it_too(cluster):
    faults = [cluster.fault(f"n{number}") for number in range(12)]
    for count in range(1, 13):
        cluster.serve(*faults[:count], most_held_pct=50)
    assert len(cluster.held) == 9 and cluster.ada.read().breaker_trip


def test_a_dry_run_trips_no_breaker(cluster):
    cluster.serve(*map(cluster.fault, cluster.states), dry_run=True)
    assert "would have tripped" in cluster.last_reason and not cluster.ada.read().breaker_trip


def test_a_small_cluster_beside_a_large_one_has_its_own_limit(cluster):
    for number in range(8):
        cluster.states[f"k{number}"] = NodeStateRecord(f"k{number}", "idle", "Ready", scheduler="kubernetes")
    cluster.serve(cluster.fault("k0"), cluster.fault("k1"), cluster.fault("n0"))
    assert cluster.held == ["n0", "k0"]
