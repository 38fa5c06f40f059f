import pytest

from rackpulse.analysis.explore.metrics import all_metrics
from rackpulse.analysis.explore.plan import make_plan
from rackpulse.analysis.explore.question import parse_question
from rackpulse.analysis.explore.sql import series_sql
from rackpulse.analysis.history import RESOLUTIONS
from rackpulse.model.catalogue import FAMILIES
from rackpulse.sinks.views.create import connect_views
from rackpulse.sinks.views.queries import view_names
from rackpulse.sql_sandbox.validation import validate
from tests.support.explored import DAY_S, LATER_S, SPIKE_S, ask, explored_store, points
from tests.support.pages import AWKWARD_NAME
from tests.support.samples import at

pytestmark = pytest.mark.slow

HOUR_S = 3600
GIB = 2**30
EACH_TIER = pytest.mark.parametrize("until_s", [300, HOUR_S, 2 * DAY_S])


@EACH_TIER
def test_a_mean_weighs_by_time_and_a_spike_stays_visible(views, until_s):
    answer = ask(views, 0, until_s, on="n[1-2]")
    # Three GPUs for 300 s each, though one has only five readings.
    assert answer.series.summaries[0]["mean"] == pytest.approx((10 * 299 + 100 + 30 * 300 + 50 * 300) / 900)
    peaks = points(answer, "peak")["all"]
    assert [second for second, peak in peaks.items() if peak == 100] == [
        SPIKE_S - SPIKE_S % answer.plan.step_s
    ]


@EACH_TIER
def test_a_total_counts_a_gpu_once_through_a_handover_and_a_slow_node_in_every_step(views, until_s):
    answer = ask(views, 0, until_s, metric="gpu.power_w", stat="total", on="n1,n2")
    assert set(points(answer)["all"].values()) == {100 + 200 + 300}


def test_jobs_that_take_turns_do_not_add_up(views):
    answer = ask(views, 0, HOUR_S, metric="job_usage.cores", stat="total", on="n1")
    assert points(answer)["all"] == pytest.approx(dict.fromkeys(range(0, 300, 60), 4))


def test_a_users_total_counts_a_gpu_for_their_share_and_a_jobs_does_not_ramp(views):
    asked = {"metric": "gpu.power_w", "stat": "total", "on": "n1"}
    assert points(ask(views, 0, HOUR_S, by="user", **asked)) == {
        "ann": {0: 100, 60: 100, 120: 50},
        "bob": {120: 50, 180: 100, 240: 100},
    }
    assert points(ask(views, 0, HOUR_S, by="job", **asked))["job 8"] == {120: 100, 180: 100, 240: 100}


@EACH_TIER
def test_counts_add_up_to_the_counters_growth(views, until_s):
    answer = ask(views, 0, until_s, metric="nic.new_errors", by="node")
    assert {one["node"]: one["sum"] for one in answer.series.summaries} == {"n1": 2 * 299, "n4": 12}


def test_a_percentile_is_of_readings_when_raw_and_else_of_means(views):
    asked = {"on": "n1", "device": "GPU 0", "stat": "p99"}
    # Of 60 readings the 99th percentile lies 0.41 of the way from the second highest to the highest.
    assert points(ask(views, steps=5, **asked))["all"][60] == pytest.approx(10 + 0.41 * 90)
    assert points(ask(views, 0, HOUR_S, **asked))["all"][60] == pytest.approx(10 + 90 / 60)
    assert points(ask(views, 0, HOUR_S, **asked | {"stat": "max"}))["all"][60] == 100


def test_a_nodes_figures_are_a_jobs_only_while_it_had_the_node(views):
    asked = {"metric": "cpu.mem_used_bytes", "on": "n1"}
    assert points(ask(views, job="5_2", **asked))["all"] == dict.fromkeys(range(150), GIB)
    assert points(ask(views, 0, HOUR_S, by="job", **asked)) == {
        "job 7": {0: GIB, 60: GIB},
        "job 8": {180: 5 * GIB},  # It was last seen at second 299, a second short of a whole window.
    }


def test_a_jobs_count_starts_with_the_first_reading_after_its_start(views):
    answer = ask(views, metric="nic.symbol_errors", job="7")
    assert points(answer)["all"] == dict.fromkeys(range(1, 151), 2)


def test_a_jobs_count_keeps_the_window_in_which_it_ended(views):
    answer = ask(views, 0, HOUR_S, metric="nic.symbol_errors", on="n1", by="job")
    assert points(answer)["job 7"] == {0: 2 * 59, 60: 2 * 60, 120: 2 * 60}


@pytest.mark.parametrize("asked", [{"user": "cy"}, {"by": "user", "on": "n4"}])
def test_two_jobs_of_a_user_on_one_node_count_it_once(views, asked):
    assert ask(views, metric="nic.link_downed", **asked).series.summaries[0]["sum"] == 12


def test_a_reused_id_is_two_runs_of_two_users(views):
    def means(**asked):
        found = points(ask(views, 0, LATER_S + HOUR_S, on="n5", **asked))
        return {name: list(values.values()) for name, values in found.items()}

    assert means(by="job") == {"job 9": [40], "job 9 run 1": [90]}
    assert means(user="bob") == means(job="9", run="1") == {"all": [90]}


def test_a_window_that_two_runs_share_is_split_by_the_run_that_the_node_reports(views):
    assert points(ask(views, 0, HOUR_S, on="n6", by="job")) == {
        "job 20": {0: 20, 60: 20},
        "job 20 run 1": {60: 80, 120: 80},
    }


def test_outside_text_stays_text(views):
    assert points(ask(views, metric="cpu.cores", on="*<b>'", by="node")).keys() == {AWKWARD_NAME}
    assert not ask(views, user="' OR true --", device="0' OR true --").series.summaries


@pytest.fixture
def page_views(tmp_path_factory):
    """The views as the Explore page opens them. They are parsed once, rather than for each query."""
    with connect_views(explored_store(tmp_path_factory.getbasetemp()).data, view_names()) as connection:
        yield connection


def _questions(metric):
    for stat in metric.stats[:4]:
        for by in metric.groupings:
            for filters in [{}, {"job": "7", "run": "0"}, {"user": "ann", "compare": "true"}]:
                yield {"metric": metric.name, "stat": stat, "by": by} | filters


def _run_at_every_tier(views, questions):
    plans = {}
    for asked in questions:
        question = parse_question(asked)
        key = question.job, question.is_node_wide, question.compare
        if key not in plans:
            plans[key] = make_plan(views, question, at(0), at(HOUR_S), at(DAY_S), 1)
        for resolution in RESOLUTIONS:
            sql = series_sql(question, plans[key]._replace(resolution=resolution))
            validate(views, sql)
            result = views.execute(sql)  # `sql()` would bind the query twice.
            assert [name for name, *_ in result.description[-4:]] == ["value", "peak", "seconds", "tick_s"]
            result.fetchall()


def test_each_familys_sql_runs_at_every_tier(views):
    firsts = {metric.family: metric for metric in reversed(all_metrics().values())}.values()
    asked = [{"metric": one.name, "by": one.groupings[2]} for one in firsts]
    asked += [{"metric": "nic.tx_mbps", "user": "ann", "stat": "total", "on": "n[1-2000]", "device": "mlx*"}]
    _run_at_every_tier(views, asked)


def test_every_metrics_sql_runs_at_every_tier(views):
    _run_at_every_tier(views, ({"metric": name} for name in all_metrics()))


@pytest.mark.parametrize("name", [family.name for family in FAMILIES])
def test_every_statistic_grouping_and_filter_go_together(page_views, name):
    # Counts and gauges take different ways, and a total another.
    of_family = [one for one in all_metrics().values() if one.family.name == name]
    metrics = {one.kind == "increase": one for one in sorted(of_family, key=lambda one: "total" in one.stats)}
    _run_at_every_tier(page_views, (asked for metric in metrics.values() for asked in _questions(metric)))
