from rackpulse.analysis.jobs import search
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import GIB, summarise, told

DAY_S = 86_400


def test_a_partition_gives_what_two_users_had_of_late(store):
    def ended(job_id, partition, user, days, gib, state="COMPLETED", began=0):
        limits = {"nodes": 1, "time_limit_s": days * DAY_S, "mem_limit_bytes": gib * GIB}
        owners = {"partition": partition, "user": user}
        return told(100, job_id, state, began=began, ended=began + 60, **owners, **limits)

    def others(first_id, partition, *users, **more):
        return [ended(str(n), partition, user, 7, 900, **more) for n, user in enumerate(users, first_id)]

    partitions = ("excepted", "lowered", "roomy")
    summarise(
        store,
        *(ended(str(n), name, "ann", 2, 64, "TIMEOUT") for n, name in enumerate(partitions, 10)),
        *(ended(str(n), name, "ann", 2, 64, "OUT_OF_MEMORY") for n, name in enumerate(partitions, 20)),
        *others(30, "excepted", "bob", "bob", None),
        *others(40, "lowered", "bob", "eve", began=-40 * DAY_S),
        *others(50, "roomy", "bob"),
        ended("60", "roomy", "eve", 3, 100, began=-20 * DAY_S),
        now_s=100,
    )
    options = {name: set() for name in partitions}
    with connect_views(store.folder, search.VIEWS) as views:
        for row, verdict in search.find_jobs(views, search.JobFilter(user="ann"), JobThresholds()):
            [finding] = verdict.findings
            options[row["partition"]] |= set(finding.options)
            assert "sinfo" in finding.change
    assert options == {"excepted": set(), "lowered": set(), "roomy": {"--time=3-00:00:00", "--mem=100G"}}
