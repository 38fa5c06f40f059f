import pytest

from rackpulse.analysis.explore.marks import SLOTS
from tests.support.explored import DAY_S, ask


def named(answer, kind, column):
    """Without the alerts that the rules raise about the made-up errors."""
    rows = (one for mark in answer.marks if mark.kind == kind for one in mark.first)
    return sorted(one[column] for one in rows if not one.get("rule", "").startswith("port_"))


@pytest.mark.parametrize(
    ("asked", "alerts", "jobs"),
    [
        ({"on": "n1"}, ["hot", "lost"], ["7", "8"]),
        ({"on": "n1", "device": "1"}, ["lost"], ["7", "8"]),
        ({"on": "n5*"}, ["again", "hang"], ["9", "9"]),
        ({"job": "5_2"}, ["hot"], ["7"]),
        ({"user": "bob"}, ["again"], ["8", "9"]),
    ],
)
def test_marks_are_those_that_concern_the_filter(views, asked, alerts, jobs):
    answer = ask(views, 0, 3 * DAY_S, **asked)
    assert (named(answer, "alert", "id"), named(answer, "job", "job_id")) == (alerts, jobs)


def test_marks_that_would_overlap_are_one_with_the_most_severe_first(views):
    alerts, jobs = ask(views, 0, 300 * SLOTS, device="0,1").marks
    assert [one["id"] for one in alerts.first] == ["lost", "hot", "hang"]
    assert (jobs.start_count, len(jobs.first)) == (8, 4)
