import pytest

from tests.support.job_steps import BUSY, IDLE, SPINNING, WAITING, Job, trained
from tests.support.samples import at


def test_a_hang_warns_after_40_s_is_critical_after_120_names_the_idle_rank_and_ends_when_work_goes_on():
    job, stuck = trained(), WAITING | {"odd": {"n2 3": IDLE}}
    assert job.run(30, **stuck) == []
    [warning] = job.run(80, **stuck)
    assert (warning.severity, warning.device, warning.updated_at) == ("warning", "3", at(340))
    assert warning.summary.startswith("Job 7 has waited for 40 s, and may hang: 7 of its 8 GPUs")
    [hang] = job.run(600, **stuck)
    assert (hang.rule, hang.severity, hang.job_id, hang.jobs) == ("job_hang", "critical", "7", ("7",))
    assert (hang.node, hang.device, hang.started_at, hang.updated_at) == ("n2", "3", at(300), at(420))
    assert hang.summary == (
        "Job 7 hangs: 7 of its 8 GPUs read 100% busy at 140 W, with no traffic; n2 GPU 3 sits idle"
    )
    [over] = job.run(60)
    assert (over.id, over.state, over.revision) == (warning.id, "resolved", 3)


@pytest.mark.parametrize(
    ("fault", "culprit"),
    [
        ({}, (None, None)),
        ({"odd": {"n1 2": {"power_w": 400}}}, ("n1", "2")),
        ({"odd": {"n1 2": IDLE | {"is_lost": True, "util_pct": None}}}, ("n1", "2")),
        ({"odd": {"n3": IDLE}}, ("n3", None)),
        ({"odd": {"n3 mlx5_0": {"is_up": False}}}, ("n3", "mlx5_0")),
        ({"without": ["n2"]}, ("n2", None)),
        ({"odd": {"n1 0": IDLE, "n2 0": IDLE}}, (None, None)),
        ({"odd": {"n2": IDLE, "n3": IDLE}}, (None, None)),
    ],
)
def test_a_culprit_is_named_only_if_it_alone_differs(fault, culprit):
    [warning, hang] = trained(nodes=3).run(120, **WAITING, **fault)
    assert (warning.node, warning.device) == culprit
    assert (hang.severity, (hang.node, hang.device)) == ("critical", culprit)


@pytest.mark.parametrize(
    ("pause", "excuse"),
    [
        ({"io_mbps": {"n1": 800}}, "n1 reads or writes data"),
        ({"odd": {"n1 mlx5_0": {"mbps": 5000}}}, "n1 reads or writes data"),
        ({"odd": {"n1 0": BUSY | {"nvlink_mbps": 0}}}, "n1 GPU 0 is working"),
        ({"cores": {"n2": 40}}, "n2 is working on its CPUs"),
        ({"without": ["n1", "n2"]}, "there are no current samples of 2 nodes"),
        ({"without": ["n1"], "sending": ["n1"]}, "there are no current samples of 1 node"),
    ],
)
def test_a_wait_with_signs_of_life_is_only_a_warning_after_fifteen_minutes(pause, excuse):
    job = trained(nodes=4)
    assert job.run(890, **WAITING, **pause) == []
    [doubt] = job.run(10, **WAITING, **pause)
    assert (doubt.severity, doubt.evidence["excuse"]) == ("warning", excuse)


def test_a_checkpoint_that_stops_writing_becomes_a_hang_that_began_with_the_checkpoint():
    job = trained()
    assert job.run(200, **WAITING, io_mbps={"n1": 800}) + job.run(30, **WAITING) == []
    [_, hang] = job.run(90, **WAITING)
    assert (hang.severity, hang.started_at) == ("critical", at(300))
    assert hang.evidence["quiet_since_at"] == at(500).isoformat()


def test_ranks_that_spin_before_any_work_are_starting_up():
    assert Job().run(890, **WAITING) == []


def test_light_work_is_no_hang():
    assert trained().run(1200, gpus=SPINNING | {"mem_util_pct": 20}, ports={"mbps": 0}) == []
    assert trained().run(1200, gpus=SPINNING) == []  # The fabric carries their exchanges.
    assert trained(nodes=1, gpus=1).run(1200, **WAITING) == []


def test_a_gpu_without_a_power_reading_is_never_called_hung():
    assert trained().run(1200, gpus=SPINNING | {"power_w": None}, ports={"mbps": 0}) == []


def test_a_node_that_lost_only_its_agent_may_be_writing_the_checkpoint():
    job = trained(nodes=3)
    assert job.run(600, without=["n1"]) + job.run(600, **WAITING, without=["n1"]) == []


def test_a_lone_node_that_is_busier_than_in_work_is_not_hung():
    assert trained(nodes=1).run(600, **WAITING, odd={"n1 0": IDLE}, cores={"n1": 60}) == []
    assert len(trained(nodes=1).run(600, **WAITING, odd={"n1 0": IDLE})) == 2


def test_a_trickle_on_the_fabric_does_not_hide_a_hang_for_good():
    [doubt] = trained().run(1200, gpus=SPINNING, ports={"mbps": 60})
    assert (doubt.rule, doubt.severity) == ("job_hang", "warning")


@pytest.mark.parametrize("blip", [{"gpus": SPINNING}, WAITING | {"gpus": SPINNING | {"power_w": None}}])
def test_only_work_ends_a_hang(blip):
    job = trained()
    assert [one.state for one in job.run(200, **WAITING) + job.run(60, **blip) + job.run(300, **WAITING)] == [
        "firing"
    ] * 2


@pytest.mark.parametrize("old", [{"n1 mlx5_0": {"is_up": False, "mbps": 0}}, {"n1 0": IDLE}])
def test_what_the_job_has_long_done_without_is_not_the_culprit(old):
    job = trained()
    assert job.run(300, odd=old) == []
    [_, hang] = job.run(120, **WAITING, odd=old | {"n2 3": IDLE})
    assert (hang.node, hang.device) == ("n2", "3")


def test_the_warning_comes_after_a_third_of_the_configured_time():
    warning, hang = trained(hang_s=600).run(600, **WAITING)
    assert (warning.updated_at, hang.updated_at) == (at(500), at(900))


def test_a_job_that_came_back_from_a_pause_gets_no_warning_for_the_next_such_pause():
    job = trained()
    assert [one.state for one in job.run(50, **WAITING) + job.run(300)] == ["firing", "resolved"]
    assert job.run(60, **WAITING) + job.run(300) == []
    assert job.run(120, **WAITING)[-1].severity == "critical"


def test_a_job_that_worked_before_an_upgrade_is_judged_by_its_limit():
    job = trained()
    job.rules.state.jobs["7/0"].working_states.clear()
    assert job.run(120, **WAITING)[-1].severity == "critical"


def test_loading_weights_is_not_work_so_the_barrier_after_it_is_a_start_up():
    job = Job()
    job.run(60, gpus=IDLE | {"util_pct": 3, "mem_util_pct": 1}, ports={"mbps": 0})
    assert job.run(800, **WAITING, odd={"n1 0": IDLE}) == []


def test_a_job_that_is_never_half_busy_has_worked_after_five_minutes():
    job = trained({"gpus": {"util_pct": 12, "least_util_pct": 5}})
    assert job.run(120, **WAITING)[-1].severity == "critical"


def test_ranks_that_poll_beside_a_node_whose_ranks_died_are_not_computing():
    *_, hang = trained(gpus=8).run(120, **WAITING, odd={"n2": IDLE}, cores={"n1": 8, "n2": 0.1})
    assert (hang.severity, hang.node) == ("critical", "n2")


def test_a_hang_ends_when_one_gpu_works_again():
    job = trained()
    job.run(120, **WAITING)
    [over] = job.run(600, **WAITING, odd={"n1 0": BUSY | {"nvlink_mbps": 0}})
    assert (over.state, over.resolved_at) == ("resolved", at(440))


def test_a_phase_that_computes_in_the_caches_at_over_half_the_limit_is_no_hang():
    assert trained(nodes=1).run(1200, gpus=SPINNING | {"power_w": 430}, ports={"mbps": 0}) == []


def test_a_wait_is_not_quiet_until_the_disks_have_been_read():
    job = trained({"io_tick_s": 60})
    assert job.run(60, **WAITING) == []
    assert [one.severity for one in job.run(10, **WAITING)] == ["warning"]
