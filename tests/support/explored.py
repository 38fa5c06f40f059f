"""A small made-up history in which each node stands for one trap, and questions to it."""

from datetime import timedelta
from functools import cache

from rackpulse.analysis.explore.answer import ChartLimits, explore
from rackpulse.analysis.explore.formatting import series_name
from rackpulse.analysis.explore.question import parse_question
from rackpulse.sinks.storage.store import Store
from tests.support.jobs import summarise, told, usage, with_jobs
from tests.support.pages import AWKWARD_NAME
from tests.support.samples import START, at, sample
from tests.support.stored_alerts import firing, resolved, store_alerts

DAY_S = 86_400
SPIKE_S = 70
LATER_S = 2 * DAY_S


def readings_of(node, index, util_pct, power_w, **fields):
    named = {"uuid": f"GPU-{node}-{index}", "device": str(index)}
    return named | {"util_pct": util_pct, "power_mw": power_w * 1000} | fields


def _handover(second):
    """n1, for 5 minutes. Ann's job 7 has GPU 0 until second 150, and then Bob's job 8."""
    is_first = second < 150
    job = (
        usage(second, "7", user="ann") if is_first else usage(second, "8", began=150, cgroup_id=2, user="bob")
    )
    gpus = [
        readings_of("n1", 0, 100 if second == SPIKE_S else 10, 100, job_id=job.job_id),
        readings_of("n1", 1, 30, 200),
    ]
    cpu = {"mem_used_bytes": 2**30 if is_first else 5 * 2**30}
    return with_jobs(second, job, cpu=cpu, gpu=gpus, nic={"symbol_errors": 1000 + 2 * second})


def _sharing(second):
    """n4, where two of Cy's jobs run at once."""
    jobs = [usage(second, job_id, user="cy") for job_id in ("11", "12")]
    return with_jobs(second, *jobs, node="n4", tick_s=10, nic={"link_downed": second // 10})


def _reuse(second, began, user, util_pct):
    """n5, where Slurm gives the id 9 to Ann and days later to Bob. The node counts no requeue."""
    job = usage(second, "9", began=began, cgroup_id=began + 1, user=user, run=0)
    return with_jobs(
        second, job, node="n5", tick_s=10, gpu=readings_of("n5", 0, util_pct, 50, job_id="9", run=0)
    )


def _requeue(second):
    """n6, where job 20 starts over in the middle of a minute."""
    run, began = (0, 0) if second < 90 else (1, 90)
    job = usage(second, "20", began=began, cgroup_id=run + 1, user="dee", run=run)
    gpu = readings_of("n6", 0, 20 + 60 * run, 50, job_id="20", run=run)
    return with_jobs(second, job, node="n6", tick_s=10, gpu=gpu)


@cache
def explored_store(base):
    """Made once, and only read."""
    store = Store(base / "explored")
    store.prepare()
    summarise(
        store,
        *map(_handover, range(300)),
        with_jobs(300),
        *(
            sample(second, "n2", gpu=readings_of("n2", 0, 50, 300), tick_ms=60_000)
            for second in range(0, 300, 60)
        ),
        *(sample(second, "n3", cpu={"cores": 2}) for second in [*range(20), *range(40, 60), 200]),
        *map(_sharing, range(0, 130, 10)),
        *(_reuse(second, 0, "ann", 40) for second in range(0, 120, 10)),
        with_jobs(120, node="n5", tick_s=10),
        *(_reuse(LATER_S + second, LATER_S, "bob", 90) for second in range(0, 120, 10)),
        *map(_requeue, range(0, 180, 10)),
        *(sample(second, AWKWARD_NAME, cpu={"cores": 3}) for second in range(3)),
        *(
            sample(second, "old", cpu={"cores": 1}, tick_ms=60_000, origin="imported")
            for second in (0, 59, 121, 180, 420)
        ),
        told(0, "7", "COMPLETED", ended=150, user="ann", alias="5_2"),
        told(0, "30", "COMPLETED", ended=100, user="eve", node_list="far[1-2]"),
        now_s=LATER_S + 120,
    )
    store_alerts(
        store,
        resolved(firing("hot", second=30, device="0", jobs=["7"]), 60),
        firing("lost", second=31, device="1", severity="critical"),
        firing("muted", second=32, silenced=True),
        resolved(firing("hang", second=100, node=None, job_id="9", evidence={"nodes": ["n5", "n9"]}), 120),
        firing("again", second=LATER_S + 10, node="n5", job_id="9"),
    )
    return store


def ask(connection, since_s=0, until_s=300, *, now_s=3 * DAY_S, steps=360, series=8, **parameters):
    question = parse_question({"metric": "gpu.util_pct"} | parameters)
    return explore(connection, question, at(since_s), at(until_s), at(now_s), ChartLimits(steps, series))


def points(answer, column="value", is_before=False):
    """By the series' name, and by the second at which the step starts."""
    names = {one["id"]: series_name(answer.question, one) for one in answer.series.summaries}
    found = {}
    for point in answer.series.points.to_pylist():
        if point["is_before"] == is_before:
            second = (point["ts"] - START) // timedelta(seconds=1)
            found.setdefault(names[point["id"]], {})[second] = point[column]
    return found
