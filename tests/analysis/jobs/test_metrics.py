"""Each metric of one job on two nodes, against its formula worked by hand."""

import pytest

from rackpulse.model import DiskReading, JobPerfReading, LustreReading, MigReading, PerfReading, SourceReading
from rackpulse.model.jobs.metrics import JOB_METRICS
from rackpulse.sinks.storage.store import Store
from tests.support.jobs import GIB, MIB, clock_us, rows, summarise, usage, with_jobs

# Node a works evenly. Node b does half as much in the second of the job's two minutes. So of any
# rate r a second, T = 120 s and N = 2 see 120 r + 90 r = 210 r: a mean of 0.875 r on each node.
SHARE = 210 / (120 * 2)
WORK_S = {"a": {0: 0, 60: 60, 120: 120}, "b": {0: 0, 60: 60, 120: 90}}
SINGLE = {"scalar": 1e9, "128": 0, "256": 2e9, "512": 1e9}
DOUBLE = {"scalar": 2e9, "128": 1e9, "256": 0, "512": 1e9}
EXPECTED = {
    "avg_cpuusage": 12 * SHARE,
    "mem_hwm": 7,
    "node_imbalance": (0 / 10 + 5 / 10) / 2,
    "avg_flops_32b": (1 + 8 * 2 + 16 * 1) * SHARE,
    "avg_vector_width_32b": 33 / 4,
    "avg_flops_64b": (2 + 2 * 1 + 8 * 1) * SHARE,
    "avg_vector_width_64b": 12 / 4,
    "avg_cpi": (3 * 120 + 3 * 90) / (6 * 120 + 2 * 90),  # Not the mean of 0.5 and 1.5.
    "avg_freq": 2.0 * 3 / 2.4,  # Nominal GHz times cycles over reference cycles.
    "avg_sf_evictrate": ((10 + 30) * 120 + (10 + 80) * 90) / (200 * 210),
    "max_sf_evictrate": 80 / 100,
    "avg_mbw": 64 * 2 * 2**24 / GIB * SHARE,
    "avg_page_hitrate": (4 - 1) / 4,
    "avg_fabricbw": 2 * (300 + 100) * SHARE,
    "max_fabricbw": 2 * (300 + 100),
    "avg_packetsize": 400 / (150_000 + 50_000),
    "max_packetrate": 2 * 200_000,
    "avg_ethbw": (3 + 1) * SHARE,
    "max_mds": 900 + 100,
    "avg_mdcreqs": (40 + 10) * SHARE,
    "avg_mdcwait": (40 * 500 + 10 * 2000) / 50,
    "avg_oscreqs": (20 + 60) * SHARE,
    "avg_oscwait": (20 * 4000 + 60 * 8000) / 80,
    "avg_openclose": (300 + 20) * SHARE,
    "avg_blockbw": 2 * (5 + 2) * SHARE,
    "max_load15": 13.5,
    "avg_pkg_watts": 320 * SHARE,
    "avg_flops": (33 + 12) * SHARE,
    "avg_gpu_util": (90 + 30) / 2,
    "avg_gpu_sm_active": (80 + 20) / 2,
    "avg_gpu_tensor_active": (40 + 10) / 2,
    "gpu_mem_hwm": 62,
    "gpu_energy": (600 * 210 + 2 * 600 * 60) / 3.6e6,  # And each GPU's first reading stands for its tick.
    "gpu_held_back": 100 / 6,
    "gpu_imbalance": (90 - 30) / 90,
}


def busy_node(node, second):
    is_a, now_us = node == "a", clock_us(second)

    def grown(**rates):
        return {name: round(10**6 + rate * WORK_S[node][second]) for name, rate in rates.items()}

    single = SINGLE["scalar"] + 4 * SINGLE["128"] + 8 * SINGLE["256"] + 16 * SINGLE["512"]
    double = DOUBLE["scalar"] + 2 * DOUBLE["128"] + 4 * DOUBLE["256"] + 8 * DOUBLE["512"]
    half_of_the_cores = grown(
        cycles=1.5e9, instructions=3e9 if is_a else 1e9, clock_cycles=1.5e9, unhalted_ns=1.2e9 / 2.0,
        flops=(single + double) / 2, flops_32b=single / 2, flops_64b=double / 2,
        fp_instructions_32b=sum(SINGLE.values()) / 2, fp_instructions_64b=sum(DOUBLE.values()) / 2,
        dram_bytes=64 * 2**24, dram_accesses=2**24, dram_activations=2**22, llc_reads=100,
    )  # fmt: skip
    traffic = grown(tx_bytes=300 * MIB, rx_bytes=100 * MIB, tx_packets=150_000, rx_packets=50_000)
    interfaces = {"eno1": "ethernet", "lo": "loopback", "ib0": "infiniband", "bond0": "virtual"}
    memory_gib = {0: 1, 60: 5 if is_a else 7, 120: 2}[second]
    return with_jobs(
        second,
        usage(second, cores=16, gpus=1, mem_used_bytes=memory_gib * GIB, **grown(busy_us=12e6, user_us=10e6)),
        node=node,
        tick_s=60,
        cpu={
            "cores": 16,
            "load15_milli": 13_500 if (node, second) == ("b", 60) else 9000,
            "mem_uncached_bytes": 99 * GIB,
        }
        | {
            "packages": 2,
            "pkg_energy_range_uj": 10**12,
            **grown(pkg_energy_uj=320e6, busy_us=15e6, task_us=14e6),
        },
        nic=[
            *({"device": name, "state": "ACTIVE", **traffic} for name in ("mlx5_0", "mlx5_1")),
            {"device": "mlx5_9", "state": "ACTIVE"},
            *(
                {
                    "kind": "netdev",
                    "device": name,
                    "port": None,
                    "medium": medium,
                    **grown(tx_bytes=3 * MIB, rx_bytes=MIB),
                }
                for name, medium in interfaces.items()
            ),
        ],
        gpu=[
            {
                "uuid": f"GPU-{node}",
                "job_id": "7",
                "reserved": 1,
                "util_pct": 90 if is_a else 30,
                "sm_active_bp": 8000 if is_a else 2000,
                "tensor_active_bp": 4000 if is_a else 1000,
                "mem_used_bytes": (55 + memory_gib) * GIB,
                "power_mw": 600_000,
                **grown(energy_mj=600_000),
                "held_back_bits": 0x20 if (node, second) == ("a", 60) else 0x1,
            },
            {
                "uuid": f"GPU-{node}-free",
                "device": "1",
                "reserved": 0,
                "util_pct": 100,
                "mem_used_bytes": 80 * GIB,
            },
        ],
        disk=[
            DiskReading(now_us, name, **grown(read_bytes=5 * MIB, written_bytes=2 * MIB))
            for name in ("sda", "sdb")
        ],
        lustre=[
            LustreReading(
                now_us,
                "scratch",
                **grown(
                    metadata_ops=900,
                    opens_and_closes=300,
                    mdc_requests=40,
                    mdc_wait_us=40 * 500,
                    osc_requests=20,
                    osc_wait_us=20 * 4000,
                ),
            ),
            LustreReading(
                now_us,
                "home",
                **grown(
                    metadata_ops=100,
                    opens_and_closes=20,
                    mdc_requests=10,
                    mdc_wait_us=10 * 2000,
                    osc_requests=60,
                    osc_wait_us=60 * 8000,
                ),
            ),
        ],
        perf=[
            PerfReading(now_us, socket, **half_of_the_cores, **grown(sf_evictions=evictions))
            for socket, evictions in enumerate([10, 30 if is_a else 80])
        ],
    )


@pytest.fixture(scope="module")
def two_node_job(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    summarise(store, *(busy_node(node, second) for second in (0, 60, 120) for node in "ab"), now_s=121)
    [metrics] = rows(store, "from job_metrics")
    return metrics


@pytest.mark.xdist_group("two_node_job")
@pytest.mark.parametrize("name", [metric.name for metric in JOB_METRICS])
def test_a_metric_follows_its_formula(two_node_job, name):
    assert two_node_job[name] == pytest.approx(EXPECTED[name])


@pytest.mark.xdist_group("two_node_job")
def test_peaks_come_with_their_interval_and_nothing_is_in_doubt(two_node_job):
    notes = [two_node_job[name] for name in ("fabric_interval_s", "mds_interval_s", "missing", "node_wide")]
    assert notes == [60, 60, {}, []]


def test_a_shared_node_is_split_where_it_can_be_and_says_where_not(store):
    def shared(second):
        now_us = clock_us(second)
        return with_jobs(
            second,
            usage(second, "confined", busy=3, mem_used_bytes=2 * GIB),
            usage(second, "loose", busy=None, cgroup_id=2),
            cpu={"task_us": second * 4_000_000, "busy_us": second * 4_000_000, "mem_uncached_bytes": 9 * GIB},
            nic={"tx_bytes": second * MIB, "rx_bytes": 0},
            perf=[PerfReading(now_us, 0, cycles=second * 400, instructions=second * 200)],
            job_perf=[JobPerfReading(now_us, "confined", 1, cycles=second * 300, instructions=second * 100)],
        )

    summarise(store, *map(shared, range(5)), now_s=5)
    query = "select avg_cpuusage, mem_hwm, avg_cpi, avg_fabricbw, node_wide from job_metrics order by job_id"
    confined, loose = (list(row.values()) for row in rows(store, query))
    assert confined == [3, 2, 3, 1, ["avg_fabricbw", "max_fabricbw"]]
    assert loose == [4, 9, 2, 1, ["avg_cpuusage", "mem_hwm", "avg_cpi", "avg_fabricbw", "max_fabricbw"]]
    # The node's figures are not passed off as the job's efficiency.
    assert rows(store, "select cpu_efficiency_pct, mem_peak_bytes from jobs where job_id = 'loose'") == [
        {"cpu_efficiency_pct": None, "mem_peak_bytes": None}
    ]


def test_what_the_node_did_before_the_job_is_not_the_jobs(store):
    def tick(second):
        calls = min(second, 20) * 10_000 + second  # A storm that ends as the job begins, in mid-interval.
        slow = (
            {"lustre": [LustreReading(clock_us(second), "fs", metadata_ops=calls)]}
            if second % 10 == 5
            else {}
        )
        return with_jobs(second, *([usage(second, began=20)] if second >= 20 else []), **slow)

    summarise(store, *map(tick, range(46)), now_s=46)
    assert rows(store, "select max_mds, mds_interval_s from job_metrics") == [
        {"max_mds": 1, "mds_interval_s": 10}
    ]


def test_a_missing_metric_is_null_with_its_reason(store):
    def tick(second):
        now_us = clock_us(second)
        return with_jobs(
            second,
            usage(second, gpus=1),
            nic=[
                {"tx_bytes": second, "rx_bytes": second},
                {"device": "qib0", "tx_bytes": 2**32 - 1, "rx_bytes": second, "saturated": "tx_bytes"},
            ],
            gpu={"mig_instances": 1, "reserved": 1, "power_mw": 90_000},
            mig=[MigReading(now_us, "GPU-a", 3, "0", "1g.10gb", sm_active_bp=2500, job_id="7")],
            lustre=[LustreReading(now_us, "fs", mdc_requests=5, mdc_wait_us=9)],
            source=[SourceReading(now_us, "perf", "denied", "counters: Permission denied")],
        )

    summarise(store, *map(tick, range(3)), now_s=3)
    [metrics] = rows(store, "from job_metrics")
    assert metrics["missing"].keys() == {
        metric.name for metric in JOB_METRICS if metrics[metric.name] is None
    }
    assert (metrics["avg_gpu_util"], metrics["avg_mdcreqs"]) == (25, 0)
    assert metrics["missing"].items() >= {
        ("avg_cpi", "counters: Permission denied"),
        ("avg_fabricbw", "no RDMA port gave whole traffic counters"),
        ("avg_mdcwait", "the job did none of these"),
        ("gpu_energy", "not all its GPUs report energy; a MIG instance has none of its own"),
    }
