import pytest

from tests.support.job_steps import BUSY, IDLE, SPINNING, WAITING, Job, trained
from tests.support.samples import at


def test_a_hang_fires_after_two_minutes_names_the_idle_rank_and_ends_when_work_goes_on():
    job, stuck = trained(), WAITING | {"odd": {"n2 3": IDLE}}
    assert job.run(110, **stuck) == []
    [hang] = job.run(600, **stuck)
    assert (hang.rule, hang.severity, hang.job_id, hang.jobs) == ("job_hang", "critical", "7", ("7",))
    assert (hang.node, hang.device, hang.started_at, hang.updated_at) == ("n2", "3", at(300), at(420))
    assert hang.summary == (
        "Job 7 hangs: 7 of its 8 GPUs read 100% busy at 140 W, with no traffic; n2 GPU 3 sits idle"
    )
    [over] = job.run(60)
    assert (over.id, over.state, over.revision) == (hang.id, "resolved", 2)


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
    ],
)
def test_a_culprit_is_named_only_if_it_alone_differs(fault, culprit):
    [hang] = trained(nodes=3).run(120, **WAITING, **fault)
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
    assert job.run(200, **WAITING, io_mbps={"n1": 800}) + job.run(110, **WAITING) == []
    [hang] = job.run(10, **WAITING)
    assert (hang.severity, hang.started_at) == ("critical", at(300))


def test_ranks_that_spin_before_any_work_are_starting_up():
    assert Job().run(890, **WAITING) == []


def test_light_work_is_no_hang():
    assert trained().run(1200, cards=SPINNING | {"mem_util_pct": 20}, ports={"mbps": 0}) == []
    assert trained().run(1200, cards=SPINNING) == []  # The fabric carries their exchanges.
    assert trained(nodes=1, gpus=1).run(1200, **WAITING) == []


def test_a_card_without_a_power_reading_is_never_called_hung():
    assert trained().run(1200, cards=SPINNING | {"power_w": None}, ports={"mbps": 0}) == []


def test_a_node_that_lost_only_its_agent_may_be_writing_the_checkpoint():
    job = trained(nodes=3)
    assert job.run(600, without=["n1"]) + job.run(600, **WAITING, without=["n1"]) == []


def test_a_lone_node_that_is_busier_than_in_work_is_not_hung():
    assert trained(nodes=1).run(600, **WAITING, odd={"n1 0": IDLE}, cores={"n1": 60}) == []
    assert len(trained(nodes=1).run(600, **WAITING, odd={"n1 0": IDLE})) == 1


def test_a_trickle_on_the_fabric_does_not_hide_a_hang_for_good():
    [doubt] = trained().run(1200, cards=SPINNING, ports={"mbps": 60})
    assert (doubt.rule, doubt.severity) == ("job_hang", "warning")


@pytest.mark.parametrize("blip", [{"cards": SPINNING}, WAITING | {"cards": SPINNING | {"power_w": None}}])
def test_only_work_ends_a_hang(blip):
    job = trained()
    assert [one.state for one in job.run(200, **WAITING) + job.run(60, **blip) + job.run(300, **WAITING)] == [
        "firing"
    ]


@pytest.mark.parametrize("old", [{"n1 mlx5_0": {"is_up": False, "mbps": 0}}, {"n1 0": IDLE}])
def test_what_the_job_has_long_done_without_is_not_the_culprit(old):
    job = trained()
    assert job.run(300, odd=old) == []
    [hang] = job.run(120, **WAITING, odd=old | {"n2 3": IDLE})
    assert (hang.node, hang.device) == ("n2", "3")
