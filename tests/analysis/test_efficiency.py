import math
import re

import pytest

from rackpulse.analysis.efficiency import VIEWS, choose_period, report
from rackpulse.model import MigReading
from rackpulse.sinks.views.create import connect_views
from tests.conftest import captured
from tests.support.jobs import clock_us, rows, summarise, told, usage, with_jobs
from tests.support.samples import at, ingest, sample

CPU_LINE = re.compile(r"(\w+): (\d+) CPUS (\d+)%/.* = (\d+)% core reservation")
GPU_LINE = re.compile(r"(\w+): (\d+) (.*) GPUS (\d+)%/(\d+)%")


def reported(store, by="node", since=None, until=None, now_s=10**5, ranking="gpus"):
    with connect_views(store.folder, VIEWS) as connection:
        bounds = (None if second is None else at(second) for second in (since, until))
        return report(connection, choose_period(connection, *bounds, at(now_s)), by, ranking)


def examples_gpus(second, count, models, busy_pct, reserved_pct):
    """The example's seven GPUs on a node with MIG are taken as two whole GPUs and five instances."""
    count, active = int(count), int(reserved_pct) // 100
    shares_pct = [(int(busy_pct) + n) // active if n < active else 0 for n in range(count)]
    profiles = re.findall(r"a100-(\dg)-(\d+gb)", models)
    whole = 2 if profiles else count
    gpus = [
        {"uuid": f"GPU-{n}", "util_pct": shares_pct[n], "reserved": int(n < active)} for n in range(whole)
    ]
    instances = [
        MigReading(
            clock_us(second), "GPU-cut", n, profile=".".join(profiles[n % 4]),
            sm_active_bp=shares_pct[n] * 100, job_id="7" if n < active else None,
        )
        for n in range(whole, count)
    ]  # fmt: skip
    cut = {"uuid": "GPU-cut", "mig_instances": len(instances), "reserved": max(active - whole, 0)}
    return {"gpu": gpus + [cut] * bool(instances), "mig": instances}


def test_the_figures_of_the_university_of_cape_towns_report(store):
    text = captured("../examples/uct-cluster-efficiency.txt").read_text()
    gpus = {node: rest for node, *rest in GPU_LINE.findall(text)}
    ingest(
        store,
        *(
            sample(
                second,
                node,
                cpu={
                    "cores": int(cores),
                    "busy_us": second * int(busy_pct) * 10_000,
                    "reserved_cores": math.ceil(int(cores) * int(reserved_pct) / 100),  # It truncates.
                },
                **examples_gpus(second, *gpus[node]) if node in gpus else {},
            )
            for second in range(3)
            for node, cores, busy_pct, reserved_pct in CPU_LINE.findall(text)
        ),
    )
    found = reported(store)
    counts = ["reserved_nodes", "reserved_cores", "gpus", "reserved_gpus", "active_gpus"]
    assert [found.cluster[name] for name in counts] == [33, 1177, 44, 19, 19]
    shares = ["mean_cpu_efficiency_pct", "cpu_efficiency_pct", "gpu_efficiency_pct"]
    assert [round(found.cluster[name], 1) for name in shares] == [65.7, 71.5, 52.9]
    nodes = {row["node"]: row for row in found.rows}
    assert nodes["srvcntgpu009"]["cpu_efficiency_pct"] == pytest.approx(16.55)
    assert nodes["srvcntgpu009"]["mig_profiles"] == ["1g.5gb", "2g.10gb", "3g.20gb", "4g.20gb"]
    assert nodes["srvcnthpc127"]["cpu_efficiency_pct"] == pytest.approx(4039 / 40)
    assert nodes["srvcnthpc113"]["cpu_efficiency_pct"] is None
    assert found.rows[0]["node"] == "srvcntgpu006"  # 400% less 183% is the most that is unused.


def test_without_slurm_use_is_shown_and_reservation_is_unknown(store):
    ingest(
        store,
        *(sample(n, cpu={"cores": 8, "busy_us": n * 2_000_000}, gpu={"util_pct": 40}) for n in range(3)),
    )
    [minute] = rows(store, "from efficiency")
    assert [minute[name] for name in ("cpu_util_pct", "busy_cores", "gpus", "busy_gpus")] == pytest.approx(
        [25, 2, 1, 0.4]
    )
    assert not [
        name for name in minute if re.search("reserved|efficiency|unused", name) and minute[name] is not None
    ]
    assert reported(store).cluster["reserved_nodes"] is None


@pytest.fixture
def three_hours(store):
    """Sampled each minute. Ann has 4 cores and a GPU in the second hour, and Bob 2 cores from its start."""

    def tick(second):
        anns = [usage(second, "1", began=3600, user="ann", gpus=1)] * (3600 <= second <= 7200)
        bobs = [usage(second, "2", began=3600, busy=2, cores=2, cgroup_id=2, user="bob")] * (second >= 3600)
        busy_s = min(second, 3600) * 0.5 + min(max(second - 3600, 0), 3600) + max(second - 3600, 0) * 2
        power = {"packages": 1, "pkg_energy_range_uj": 10**15, "pkg_energy_uj": second * 200 * 10**6}
        has_gpu = 3600 < second <= 7200
        gpu = {
            "util_pct": 25 * has_gpu,
            "power_mw": 400_000,
            "reserved": int(has_gpu),
            "job_id": "1" if has_gpu else None,
        }
        return with_jobs(
            second, *anns, *bobs, tick_s=60, cpu={"busy_us": round(busy_s * 1e6), **power}, gpu=gpu
        )

    history = {"origin": "imported", "cores": 10, "gpus": 2, "user": "cy", "account": "old"}
    summarise(
        store,
        *map(tick, range(0, 10_801, 60)),
        told(3600, "1", began=3600, account="vision", partition="gpu"),
        told(9000, "3", "COMPLETED", began=0, ended=7200, cpu_time_us=4 * 7200 * 10**6, **history),
        now_s=10_801,
    )
    return store


def test_hours_and_energy_over_a_period(three_hours):
    def figures(found, *names):
        return [[row[name] for name in names] for row in found.rows]

    # The busy first hour had no reservation, so it is no part of the efficiency.
    [node] = reported(three_hours, since=0, until=10_860).rows
    assert [node[f"{name}_core_hours"] for name in ("reserved", "used", "unused")] == pytest.approx([8, 5, 3])
    assert (node["cpu_efficiency_pct"], node["gpu_efficiency_pct"]) == pytest.approx((100 * 5 / 8, 25))
    kwh = 0.4 * 0.75 + 0.2 * 3 / 8  # The GPU's idle share, and three of eight cores' share of the package.
    assert (node["unused_gpu_hours"], node["unused_kwh"]) == pytest.approx((0.75, kwh))

    names = ("user", "reserved_core_hours", "cpu_efficiency_pct", "unused_core_hours", "unused_gpu_hours")
    by_user = figures(reported(three_hours, "user", 0, 10_860, ranking="cores"), *names)
    assert by_user == [
        pytest.approx(row)
        for row in (["cy", 20, 40, 12, None], ["ann", 4, 25, 3, 0.75], ["bob", 4, 100, 0, None])
    ]

    # It cuts two hours, and holds none whole. Rows are dated by the end of their minute.
    by_account = figures(
        reported(three_hours, "account", 5400, 8100, ranking="name"), "account", "reserved_core_hours"
    )
    assert by_account == [
        pytest.approx(row) for row in ([None, 2 * 45 / 60], ["old", 10 * 0.5], ["vision", 4 * 31 / 60])
    ]

    now = reported(three_hours, "user", now_s=10_801)
    assert figures(now, "user", "reserved_cores") == [pytest.approx(["bob", 2])] and now.period.since == at(
        10_740
    )


def test_nodes_that_take_turns_do_not_add_up(store):
    turns = {"a": range(0, 601, 60), "b": range(600, 1201, 60), "c": range(1200, 1801, 60)}
    ticks = [
        sample(s, node, cpu={"cores": 8, "reserved_cores": 8}, tick_ms=60_000)
        for node in turns
        for s in turns[node][1:]
    ]
    ingest(store, *ticks)
    assert reported(store, until=7200).cluster["reserved_cores"] == pytest.approx(8)


def test_accounting_replaces_sparse_samples_of_cores_but_not_of_gpus(store):
    gpu = {"util_pct": 0, "reserved": 1, "job_id": "7"}
    summarise(
        store,
        *(with_jobs(second, usage(second, gpus=1), tick_s=60, gpu=gpu) for second in range(60, 901, 60)),
        told(3600, "7", "COMPLETED", ended=3600, cores=4, gpus=1, user="ann", cpu_time_us=3 * 3600 * 10**6),
        now_s=3600,
    )
    [ann] = reported(store, "user", since=0).rows
    names = ("jobs", "unused_core_hours", "reserved_gpu_hours", "unused_gpu_hours")
    assert [ann[name] for name in names] == pytest.approx([1, 1, 1, 0.25])


def test_each_run_of_a_reused_id_is_charged_to_its_own_user(store):
    def run(user, began, busy):
        seconds, ended = range(began + 60, began + 1801, 60), began + 1800
        ticks = [usage(s, began=began, busy=busy, cgroup_id=began + 1) for s in seconds]
        yield from (with_jobs(s, tick, tick_s=60) for s, tick in zip(seconds, ticks, strict=True))
        yield told(ended, "7", "COMPLETED", began=began, ended=ended, cores=4, user=user)

    summarise(store, *run("ann", 0, busy=1), *run("bob", 7200, busy=3), now_s=10_800)
    found = {row["user"]: row for row in reported(store, "user", since=0).rows}
    assert {user: row["cpu_efficiency_pct"] for user, row in found.items()} == {"ann": 25, "bob": 75}
    assert [row["reserved_core_hours"] for row in found.values()] == pytest.approx([2, 2])


def test_use_beyond_one_reservation_hides_no_waste_of_another(store):
    def tick(second, node, job_id, cores, busy):
        job = usage(second, job_id, busy=busy, cores=cores, user="ann")
        return with_jobs(second, job, node=node, tick_s=60, cpu={"busy_us": second * busy * 10**6})

    jobs = [("n1", "1", 1, 8), ("n2", "2", 7, 0)]  # Nothing confines the first.
    summarise(store, *(tick(second, *job) for second in (0, 60, 120) for job in jobs), now_s=121)
    [ann] = reported(store, "user", since=0, until=180).rows
    assert ann["cpu_efficiency_pct"] == pytest.approx(100 / 8)
