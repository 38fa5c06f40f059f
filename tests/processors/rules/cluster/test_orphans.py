import shutil

import pyarrow as pa
import pytest
from msgspec.structs import replace

from rackpulse.config.alerts import SilenceSettings
from rackpulse.sinks.tables.parquet import write_files
from rackpulse.sinks.tables.schemas.alerts import to_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from tests.support.samples import at, query, sample
from tests.support.stored_alerts import firing, resolved, store_alerts

WEEK_S = 7 * 86_400


def faulty(second):
    return sample(second, gpu={"remap_failed": 1})


def closed(alerts):
    return [(alert.rule, alert.evidence["closed"]) for alert in alerts if "closed" in alert.evidence]


def lose_checkpoints(site):
    shutil.rmtree(site.store.folder / "checkpoints/test.1")
    site.restart_pipeline()
    site.restart_leader()


def test_an_alert_that_its_rule_follows_is_left_alone_while_its_node_sends_or_is_silent(site):
    site.send(faulty(0))
    site.run([10, 70, 130], "n1")
    site.run([190, 250, 310])
    assert site.story("gpu_remap") == [["firing"]]


def test_an_alert_that_is_stored_ahead_of_its_checkpoint_is_left_alone(site):
    site.report_alive(
        500, "n1"
    )  # Then the clock is stepped back, so the checkpoint seems newer than the alert.
    site.send(sample(0, gpu={"remap_failed": 1}, sequence=501), with_checkpoints=False)
    site.round(500)
    site.send()
    site.run([560, 620])
    assert site.story("gpu_remap") == [["firing"]]


def test_an_alert_whose_checkpoint_is_lost_is_closed_once(site):
    site.send(faulty(0))
    lose_checkpoints(site)
    assert closed(site.run([10, 70, 130, 190], "n1")) == [("gpu_remap", "its rule lost track of it")]
    assert site.story("gpu_remap") == [["firing", "resolved"]]


def test_an_alert_that_a_replay_finds_again_is_left_alone(site):
    site.send(sample(0), faulty(1))
    lose_checkpoints(site)
    site.run([10, 70])
    site.send(sample(0))
    site.run([130, 190])
    site.send(faulty(1))
    site.run([250, 310], "n1")
    assert site.story("gpu_remap") == [["firing"]]


def test_a_node_that_moves_to_another_partition_leaves_no_alert_behind(site):
    site.send(faulty(0))
    site.send(faulty(5), partition=0)
    site.run([10, 70, 130])
    assert site.story("gpu_remap") == [["firing", "resolved"], ["firing"]]


def test_a_retired_nodes_alerts_are_closed_and_stay_so_if_it_returns(site):
    site.send(faulty(0))
    site.run([0, 70], "n2")
    alerts = site.run([WEEK_S + 10, WEEK_S + 70], "n2")
    assert closed(alerts) == [("node_silent", "the node is retired"), ("gpu_remap", "the node is retired")]
    site.send(sample(WEEK_S + 80, gpu={"remap_failed": 0}))
    assert query(site.store, "select distinct revision, state from alerts") == [(2, "resolved")]


def test_an_alert_is_closed_although_both_its_node_and_its_checkpoint_are_gone(site):
    site.send(faulty(0))
    lose_checkpoints(site)
    assert site.run([10, 70, 130]) == []
    assert closed(site.run([WEEK_S + 10, WEEK_S + 70])) == [("gpu_remap", "the node is retired")]


def test_an_alert_that_was_never_published_is_closed_only_in_the_store(site):
    site.configure(silences=(SilenceSettings(nodes="n1"),))
    site.send(faulty(0))
    lose_checkpoints(site)
    site.run([10, 70], "n1")
    assert (site.topic, query(site.store, "select state from alerts")) == ([], [("resolved",)])


def test_an_alert_of_a_rule_that_no_longer_exists_is_closed(site):
    row = to_row(firing("old", "a_former_rule"))
    table = site.store.open_table(ALERTS)
    rows = pa.Table.from_pylist([row], ALERTS.schema)
    table.commit(write_files(table.storage, ALERTS, rows), {})
    assert closed(site.run([10, 70], "n1")) == [("a_former_rule", "its rule lost track of it")]


@pytest.mark.parametrize("revision", [2, 3])
def test_an_alert_that_its_rule_revised_after_it_was_closed_is_closed_again(site, revision):
    """As when a node returns to a partition that still has its episode, and then moves once more."""
    first = firing("old", "a_former_rule")
    store_alerts(site.store, first, resolved(first, 1), replace(first, revision=revision, updated_at=at(2)))
    assert query(site.store, "select state from alerts") == [("firing",)]
    site.run([10, 70, 130], "n1")
    assert query(site.store, "select revision, state from alerts") == [(revision + 1, "resolved")]
