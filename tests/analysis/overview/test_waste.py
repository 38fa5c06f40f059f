import pytest

from rackpulse.analysis.overview.waste import VIEWS, top_waste
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import summarise, usage, with_jobs
from tests.support.samples import at


def test_those_who_left_most_unused_come_first_and_those_who_left_none_not_at_all(store):
    busy = {"ann": 3, "bob": 1, "cy": 4}  # Of four cores each, for half an hour.

    def tick(second):
        jobs = (
            usage(second, str(n), cgroup_id=n, user=user, busy=busy[user]) for n, user in enumerate(busy, 1)
        )
        return with_jobs(second, *jobs, tick_s=60, cpu={"cores": 12})

    summarise(store, *map(tick, range(0, 1801, 60)), now_s=1800)
    with connect_views(store.folder, VIEWS) as connection:
        waste = top_waste(connection, at(0), at(3600), "cores", JobThresholds())
        before = top_waste(connection, at(-7200), at(-3600), "cores", JobThresholds())
    expected = [("bob", pytest.approx(1.5)), ("ann", pytest.approx(0.5))]
    assert [(row["user"], row["unused_core_hours"]) for row in waste.users] == expected
    assert [(job.row["user"], job.row["unused_core_hours"]) for job in waste.jobs] == expected
    assert (before.users, before.jobs) == ([], [])
