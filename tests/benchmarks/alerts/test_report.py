import pytest

from benchmarks.alerts import report
from benchmarks.alerts.scoring import judge
from tests.support.verdicts import STRAGGLER, published


def straggler(*alerts):
    return judge("straggler_heat", 5, STRAGGLER, alerts)


def healthy(severity):
    return judge("healthy", 5, None, [published(0, "job_hang", severity=severity)])


FOUND, MISSED = straggler(published(180)), straggler()
MISNAMED, LATE = straggler(published(100, device="4")), straggler(published(181))


def test_the_figures_of_a_kind_leave_out_the_healthy_cluster_and_those_of_all_do_not():
    _, of_kind, *_, of_all = report.table([healthy("warning"), FOUND, MISSED, MISNAMED, LATE])
    assert of_kind.split() == ["straggler_heat", "4", "0.750", "1.000", "0.667", "180", "181"]
    assert of_all.split() == ["all", "4", "0.750", "0.750", "0.667", "180", "181"]


@pytest.mark.parametrize(
    ("outcomes", "missed"),
    [
        ([FOUND] * 46 + [MISNAMED, MISSED, MISNAMED, FOUND, healthy("warning")], []),
        ([healthy("warning")], []),
        ([FOUND] * 9 + [MISSED], ["recall is 0.900, below 0.98"]),
        ([FOUND] * 9 + [healthy("warning")], ["precision is 0.900, below 0.98"]),
        ([FOUND] * 4 + [MISNAMED], ["the share of right culprits is 0.800, below 0.9"]),
        ([FOUND, LATE], ["hangs and stragglers named after more than 180 s: 1"]),
        ([FOUND._replace(kind="hang_idle_rank")], ["the median delay of hangs is 180 s, above 60"]),
        ([LATE._replace(kind="hang_at_start")], []),
        ([FOUND] * 99 + [healthy("critical")], ["critical alerts on healthy nodes: 1"]),
    ],
)
def test_each_target_can_be_missed_alone(outcomes, missed):
    assert list(report.missed_targets(outcomes)) == missed


def test_a_mistake_comes_with_the_options_that_repeat_it():
    outcomes = [FOUND, MISSED, MISNAMED, LATE, healthy("critical")]
    again, fault = "(--kinds straggler_heat --seed 5)", "n1 3 job 7 from 5:00"
    assert [line for outcome in outcomes for line in report.mistakes(outcome)] == [
        f"missed {again}: no job_straggler for {fault}",
        f"wrong culprit {again}: it was {fault}, but 6:40 warning job_straggler on n1 4 job 7: Slow",
        f"late {again}: 181 s for {fault}",
        "false alarm (--kinds healthy --seed 5): 5:00 critical job_hang on n1 3 job 7: Slow",
    ]
