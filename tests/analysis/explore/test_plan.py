import pytest

from rackpulse.analysis.explore import plan as planning
from rackpulse.analysis.explore.formatting import source_caption
from rackpulse.analysis.history import HOURS, MINUTES, RAW
from rackpulse.analysis.queries import time_sql
from tests.support.explored import DAY_S, ask, points
from tests.support.samples import at


@pytest.fixture
def expire(views):
    """Hides a view's rows before a second, from this cursor alone."""
    with views.cursor() as cursor:

        def hide(view, second):
            cursor.execute(
                f"CREATE TEMP VIEW {view} AS FROM memory.{view} WHERE ts >= {time_sql(at(second))}"
            )
            return cursor

        yield hide


@pytest.mark.parametrize(
    ("span_s", "resolution", "step_s"),
    [(300, RAW, 1), (900, RAW, 5), (901, MINUTES, 60), (DAY_S, MINUTES, 300), (30 * DAY_S, HOURS, 7200)],
)
def test_the_range_chooses_the_rows_and_the_step(views, span_s, resolution, step_s):
    plan = ask(views, 0, span_s, on="n1").plan
    assert (plan.resolution, plan.step_s, plan.fallback) == (resolution, step_s, None)


def test_expired_rows_give_way_to_the_next_tier(expire):
    assert ask(expire("gpu", 100), 100, 300, on="n1", now_s=3600).plan.resolution == RAW
    plan = ask(expire("cpu", 10), on="n3", metric="cpu.cores").plan
    assert (plan.resolution, plan.fallback) == (MINUTES, "not kept")
    answer = ask(expire("cpu_1m", DAY_S), on="n3", metric="cpu.cores")
    assert points(answer) == {"all": {0: 2}}
    assert source_caption(answer.plan).startswith(
        "From 1-hour windows, in steps of 1 h. Finer data does not reach"
    )


def test_the_period_before_needs_its_rows_too(expire):
    assert ask(expire("gpu", 100), 120, 240, on="n1", compare="true").plan.resolution == MINUTES


def test_a_node_that_began_within_the_range_is_not_taken_for_expiry(views):
    assert ask(views, -300, 300, on="n1").plan.resolution == RAW


def test_too_many_rows_give_way_unless_the_filter_leaves_fewer(views, monkeypatch):
    monkeypatch.setattr(planning, "MAX_ROWS", 400)  # Each of n1's two GPUs has 300.
    plan = ask(views, on="n1").plan
    assert (plan.resolution, plan.fallback) == (MINUTES, "too many")
    assert ask(views, on="n1", device="1").plan.resolution == RAW


def test_a_short_job_keeps_its_fine_rows_in_a_long_range(views):
    answer = ask(views, 0, 30 * DAY_S, metric="cpu.mem_used_bytes", job="7")
    assert (answer.plan.resolution, points(answer)) == (RAW, {"all": {0: 2**30}})


def test_the_range_is_widened_to_whole_steps(views):
    answer = ask(views, 70, 3590, metric="nic.symbol_errors")
    assert (answer.plan.since, answer.plan.until) == (at(60), at(3600))
    assert points(answer)["all"][60] == 2 * 60


def test_a_step_waits_until_every_node_has_had_time_to_report(views):
    assert max(points(ask(views, 0, 100, now_s=100, on="n1"))["all"]) == 100 - 15 - 1
