import shutil
from contextlib import suppress
from unittest.mock import patch

import pytest

from rackpulse.model import InferenceReading
from rackpulse.processors.rules.cluster import engine, rounds
from rackpulse.processors.rules.cluster.alert_writer import Journal
from rackpulse.processors.rules.cluster.orphans import Orphans
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from rackpulse.sinks.tables.table import Table
from tests.support.jobs import clock_us, epoch_us, usage
from tests.support.samples import query, sample
from tests.support.training import training

pytestmark = pytest.mark.slow

ONE_EPISODE = [["firing", "resolved"]]
ONE_HANG = [["firing", "firing", "resolved"]]  # It is a warning first, and then critical.
NODES = ("n1", "n2", "n3", "n4")


class Killed(BaseException):
    pass


def nearly_silent(site):
    """The next round, from second 70 on, finds n1 silent."""
    site.run([0], "n1", "n2")
    assert site.run([40], "n2") == []
    site.report_alive(70, "n2")


def train(site, start, end, hangs=False):
    seconds = range(start, end, 5)
    site.send(*(training(one, node, hangs, tick_ms=5000) for one in seconds for node in ("n1", "n2")))


def hang(site, start=0):
    train(site, start, start + 20)
    train(site, start + 20, start + 60, hangs=True)


def stored_revisions(site):
    return sum(file.rows for file in site.store.open_table(ALERTS).files())


def cut_short(site, second, point, error):
    """A round that ends at this point, and whose alerts are not published."""
    when, step = point.split(" the ")
    owner, name = {"journal": (Journal, "save"), "table": (Table, "commit")}[step]
    real = getattr(owner, name)

    def failing(*arguments):
        if when == "after":
            real(*arguments)
        raise error

    with patch.object(owner, name, autospec=True, side_effect=failing) as patched, suppress(Killed):
        assert site.leader.run(epoch_us(second), all_published=True) == []
    assert patched.called


@pytest.mark.contains_errors
@pytest.mark.parametrize("point", ["before the journal", "after the journal", "after the table"])
@pytest.mark.parametrize("error", [Killed, OSError])
def test_a_round_that_is_cut_short_neither_loses_nor_doubles_an_alert(site, point, error):
    def cut(second):
        cut_short(site, second, point, error)
        if error is Killed:
            site.restart_leader()

    nearly_silent(site)
    cut(70)
    assert [alert.state for alert in site.run([80, 150], "n2")] == ["firing"]
    site.report_alive(160, "n1", "n2")
    cut(160)
    site.run([170, 180], "n1", "n2")
    assert (site.story("node_silent"), stored_revisions(site)) == (ONE_EPISODE, 2)


def test_an_alert_is_given_again_after_a_restart_until_it_is_known_to_be_published(site):
    nearly_silent(site)
    [alert] = site.round(70)
    assert site.round(71, all_published=False) == []
    site.restart_leader()
    assert site.round(72) == [alert]
    assert site.round(73) == []
    site.restart_leader()
    assert (site.round(74), stored_revisions(site)) == ([], 1)


def test_a_hang_across_partitions_is_one_episode_although_every_round_has_a_new_owner(site):
    for start, end, hangs in [
        (0, 20, False),
        (20, 40, True),
        (40, 60, True),
        (60, 70, True),
        (70, 100, False),
    ]:
        train(site, start, end, hangs)
        site.round(end, site.new_leader())
    assert site.story("job_hang") == ONE_HANG
    assert {(alert.job_id, alert.node, alert.device) for alert in site.topic} == {("7", "n2", "1")}


def test_a_job_is_judged_only_as_far_as_its_slowest_partition_is_stored(site):
    train(site, 0, 20)
    site.round(20)
    site.round(21, waiting=(8, 8))
    for node, waiting, expected in [("n1", (8, 0), []), ("n2", (0, 0), ["n2 GPU 1 sits idle"] * 2)]:
        site.send(*(training(second, node, hangs=True, tick_ms=5000) for second in range(20, 60, 5)))
        assert [alert.evidence["differs"] for alert in site.round(40, waiting=waiting)] == expected


def test_nodes_an_hour_behind_in_a_partition_of_their_own_hold_back_no_job(site):
    for start, end, hangs in [(0, 20, False), (20, 60, True)]:
        seconds = range(start, end, 5)
        site.send(
            *(training(s, node, hangs, tick_ms=5000) for s in seconds for node in ("n1", "n2")), partition=0
        )
        site.send(*(sample(end - 3600, node, sequence=end) for node in ("n3", "n4")), partition=1)
        site.round(end)
    assert site.story("job_hang") == [["firing", "firing"]]


@pytest.mark.parametrize("own_ahead_s", [-60, -3600, 3600, -365 * 86_400, 365 * 86_400])
def test_a_processor_with_a_wrong_clock_still_finds_a_hang_and_tells_of_its_clock(site, own_ahead_s):
    for end in range(20, 121, 20):
        train(site, end - 20, end, hangs=end > 20)
        site.round(end + own_ahead_s)
    assert sorted((alert.rule, alert.state) for alert in site.topic) == [
        ("clock_skew", "firing"),
        ("job_hang", "firing"),
        ("job_hang", "firing"),
    ]


def test_a_step_back_of_the_processors_clock_does_not_repeat_old_job_alerts(site):
    site.run([0], "n3")  # It stays away, and is the only node that is not ahead after the step.
    hang(site)
    train(site, 60, 200)
    site.round(200)
    told = list(site.topic)
    for end in (220, 240):
        train(site, end - 20, end)
        site.round(end - 120)
    assert [one for one in site.topic if one.rule == "job_hang"] == [
        one for one in told if one.rule == "job_hang"
    ]
    assert site.story("job_hang") == ONE_HANG


def test_two_leaders_that_take_turns_tell_one_story(site):
    rival = site.new_leader()
    for second in range(0, 200, 20):
        site.report_alive(second, "n2", *([] if 0 < second < 140 else ["n1"]))
        site.round(second)
        site.round(second + 1, rival)
    assert (site.story("node_silent"), stored_revisions(site)) == (ONE_EPISODE, 2)


@pytest.mark.parametrize("step", ["load", "save"])
def test_a_leader_that_is_overtaken_in_the_middle_of_its_round_gives_way(site, step):
    rival, real = site.new_leader(), getattr(Journal, step)
    site.run([0], "n1", "n2")
    site.round(1, rival)
    site.report_alive(70, "n2")

    def overtaken(*arguments):
        loaded = real(*arguments) if step == "load" else None
        with patch.object(Journal, step, real):
            assert len(site.round(71, rival)) == 1
        return loaded or real(*arguments)

    with patch.object(Journal, step, overtaken):
        assert site.round(70) == []
    site.run([80, 90], "n1", "n2")
    assert (site.story("node_silent"), stored_revisions(site)) == (ONE_EPISODE, 2)


def test_a_damaged_journal_falls_back_on_its_last_entry_but_one(site):
    nearly_silent(site)
    site.run([70, 80], "n2")
    max(site.store.folder.glob("cluster-rules/*")).write_bytes(b"")
    site.restart_leader()
    site.run([90, 160], "n2")
    site.run([170], "n1", "n2")
    assert site.story("node_silent") == ONE_EPISODE


def test_after_a_lost_journal_an_alert_is_closed_and_fires_anew(site):
    nearly_silent(site)
    site.run([70, 80], "n2")
    shutil.rmtree(site.store.folder / "cluster-rules")
    site.restart_leader()
    site.run([90, 160], "n2")
    assert site.story("node_silent") == [["firing", "resolved"], ["firing"]]


def test_after_a_lost_journal_a_hang_keeps_its_id_however_long_it_takes_to_find_again(site, monkeypatch):
    hang(site)
    site.round(60)
    shutil.rmtree(site.store.folder / "cluster-rules")
    site.restart_leader()
    with monkeypatch.context() as slow:  # Each round gets through one minute.
        slow.setattr(engine, "JOB_CHUNK_US", 60_000_000)
        slow.setattr(rounds, "ROUND_TIMEOUT_S", 0)
        site.run([70, 130], "n1", "n2")
    site.run([190, 250], "n1", "n2")
    assert site.story("job_hang") == [["firing", "firing"]]


def test_an_outage_is_one_alert_across_a_restart(site):
    site.run([0], *NODES)
    site.run([30, 70])
    site.restart_leader()
    site.run([80, 150])
    site.run([160], *NODES)
    assert (site.story("pipeline_outage"), site.story("node_silent")) == (ONE_EPISODE, [])


@pytest.mark.parametrize("was_restarted", [True, False])
def test_after_an_hour_away_only_the_node_that_stays_silent_is_called_so(site, was_restarted):
    site.run([0], *NODES)
    if was_restarted:
        site.restart_leader()
    assert site.run([3600, 3610]) == []
    alerts = site.run([3620, 3650, 3680], *NODES[1:])
    assert [(alert.rule, alert.node) for alert in alerts] == [("node_silent", "n1")]


def test_nodes_that_wait_their_turn_in_a_backlog_are_not_silent(site):
    site.run([0], *NODES)
    for turn in range(1, 9):  # All of n1's hour comes first. n3 is behind it, and the others are not polled.
        site.report_alive(turn * 400, "n1")
        assert site.round(3600 + turn * 20, waiting=(50, 50 - turn)) == []
    alerts = site.run([3780, 3810, 3840], "n1", "n2", "n3")
    assert [(alert.rule, alert.node) for alert in alerts] == [("node_silent", "n4")]


def test_a_flush_that_takes_minutes_is_nobodys_silence(site):
    site.report_alive(-4080, *NODES)  # The first of a long history.
    assert [alert for second in range(0, 200, 20) for alert in site.round(second, waiting=(900, 900))] == []


def test_a_stalled_partition_is_one_alert_of_its_own_and_hides_no_silence_elsewhere(site):
    site.run([0], *NODES)
    for second in range(30, 400, 30):
        site.report_alive(second, "n2")
        site.round(second, waiting=(0, second))
    assert [(one.rule, one.node, one.severity) for one in site.topic] == [
        ("node_silent", "n4", "info"),
        ("pipeline_backlog", None, "critical"),
    ]
    assert site.topic[1].evidence["partitions"] == [1]
    site.restart_leader()
    for second in range(400, 600, 30):
        site.report_alive(second, "n2")
        assert site.round(second, waiting=(0, 390)) == []
    site.send(*(sample(600, "n1", sequence=number) for number in range(1, 391)), with_tables=False)
    site.run(range(600, 750, 30), "n1", "n2", "n3")
    assert site.story("pipeline_backlog") == ONE_EPISODE


def test_a_time_in_which_kafka_was_away_is_nobodys_silence(site):
    site.run([0], *NODES)
    for second in range(20, 200, 20):
        site.round(second, waiting=None)
    site.run([200])  # The agents have yet to connect again.
    assert site.run([210], *NODES) + site.topic == []


def test_a_flood_of_dead_letters_is_one_alert_and_a_few_are_none(site):
    site.run([0], "n1")
    for second, count, expected in [(10, 9, []), (650, 9, []), (660, 1, ["firing"]), (670, 500, [])]:
        site.send_junk(count)
        assert [alert.state for alert in site.run([second], "n1")] == expected
    assert "10 messages" in site.topic[0].summary and "wire version 7" in site.topic[0].summary
    site.restart_leader()
    site.run([1280], "n1")
    assert site.story("dead_letters") == ONE_EPISODE


def test_a_backlog_does_not_end_the_alert_of_a_node_that_was_silent_before(site):
    nearly_silent(site)
    site.round(70)
    for turn in range(1, 4):
        site.report_alive(turn * 400, "n2")
        site.round(3600 + turn * 20, waiting=(50, 50))
    assert "resolved" not in {alert.state for alert in site.topic}
    assert query(site.store, "select node, state, severity from alerts") == [("n1", "firing", "warning")]


@pytest.mark.contains_errors
@pytest.mark.parametrize("broken", [(engine, "read_steps"), (Orphans, "sweep")], ids=["jobs", "orphans"])
def test_a_silent_node_is_reported_while_other_rules_fail(site, caplog, broken):
    with patch.object(*broken, side_effect=KeyError("a bug")):
        nearly_silent(site)
        assert [alert.rule for alert in site.round(70)] == ["node_silent"]
    assert caplog.text.count("KeyError: 'a bug'") == 1


@pytest.mark.contains_errors
def test_job_rules_that_fail_once_go_over_the_same_steps_again(site):
    def failing_late(step, *arguments):
        real(step, *arguments)
        if step.end_us == epoch_us(60):  # The step before has fired.
            raise KeyError

    real = engine.judge_jobs
    hang(site)
    with patch.object(engine, "judge_jobs", failing_late):
        assert site.round(60) == []
    assert [(alert.rule, alert.revision) for alert in site.round(70)] == [("job_hang", 1), ("job_hang", 2)]


def test_job_rules_get_past_a_file_that_they_cannot_read(site, caplog):
    train(site, 0, 20)
    [file] = site.store.folder.glob("tables/gpu/*/*.parquet")
    file.write_bytes(b"damaged")
    assert site.run([20, 30]) == []
    assert f"Leaving out some rows: {file}" in caplog.text
    hang(site, 30)
    assert [alert.rule for alert in site.round(90)] == ["job_hang"] * 2


def test_a_leader_that_is_cut_off_from_kafka_leaves_the_rules_to_its_successor(site):
    nearly_silent(site)
    cut_off, site.leader = site.leader, site.new_leader()
    site.leader.run(epoch_us(41), True, is_last=True)
    journal = site.store.storage.list("cluster-rules")
    for second in (70, 400, 800):
        assert site.round(second, cut_off, waiting=None) == []
    assert site.store.storage.list("cluster-rules") == journal


@pytest.mark.parametrize(
    ("workload", "requests", "hangs"),
    [("JobSet", 0, True), ("LeaderWorkerSet", 0, False), ("LeaderWorkerSet", 2, True)],
)
def test_a_server_hangs_only_while_it_has_requests(site, workload, requests, hangs):
    def tick(second, node):
        queue = [InferenceReading(clock_us(second), "chat", 0, requests)] if node == "n2" else []
        pods = [usage(second, gpus=2, workload=workload)]
        return training(
            second, node, second >= 20, tick_ms=5000, slow_tick_ms=5000, job_usage=pods, inference=queue
        )

    site.send(*(tick(second, node) for second in range(0, 80, 5) for node in ("n1", "n2")))
    assert any(alert.rule == "job_hang" for alert in site.round(80)) == hangs
