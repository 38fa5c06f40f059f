"""HPCPerfStats files. Schemas are spelt as the monitor's releases 2.3 and 3.0 write them."""

import gzip
from itertools import pairwise

import pytest

from rackpulse.importers.contents import ImportOptions, untracked
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import store_all
from rackpulse.importers.tacc.node_samples import NewSegment, node_samples
from tests.conftest import captured
from tests.importers.logs import MIB, log_of, read, refused, store_logs, write
from tests.support.programs import run
from tests.support.samples import START, ingest, query, sample

pytestmark = pytest.mark.slow

START_S = int(START.timestamp())
CPU = "!cpu user,E,U=cs nice,E,U=cs system,E,U=cs idle,E,U=cs iowait,E,U=cs irq,E,U=cs softirq,E,U=cs"


def header(*schemas, host="c1.example.org", uptime_s=10**6):
    return "\n".join(["$tacc_stats 2.3.5", f"$hostname {host}", f"$uptime {uptime_s}", CPU, *schemas, ""])


def at(second, *rows, jobs="7", host="c1.example.org"):
    """Each of two CPUs spends half its time in user mode, and a tenth in system mode."""
    cpus = [f"cpu {cpu} {50 * second} 0 {10 * second} {40 * second} 0 0 0" for cpu in range(2)]
    marks = [row for row in rows if row[0] == "%"]
    return "\n".join(["", f"{START_S + second}.000000 {jobs} {host}", *marks, *cpus, *rows[len(marks) :], ""])


def day(*seconds, **options):
    return header() + "".join(at(second, **options) for second in seconds)


def samples(folder, content):
    [log] = read(folder, content).node_logs
    found = list(node_samples(log.node, [NewSegment(log.snapshots, {})], untracked))
    boots = list(dict.fromkeys(one.boot_id for one in found))
    for one in found:
        one.boot_id = boots.index(one.boot_id)
    return found


def test_the_capture_gives_the_values_listed_with_it(store):
    assert store_all(
        store, "other", read_all([captured("hpcperfstats/stampede3-node.txt")], ImportOptions())
    ) == [(17, 0)]
    assert query(
        store,
        """select job_id, round(avg_cpuusage, 4), round(mem_hwm, 4), max_load15, node_imbalance,
            round(avg_ethbw, 5), round(avg_blockbw, 5), cores, round(elapsed_s, 2), node_list,
            (select round(sum(user_s) / sum(interval_s), 4) from cpu)
        from job_metrics join jobs using (job_id)""",
    ) == [("2946877", 8.8415, 61.4404, 9.5, 0, 0.04172, 0.03838, 128, 4726.2, "c571-001", 8.6275)]


def test_every_source_of_release_2_reaches_the_jobs_metrics(store):
    def controls(*events):
        return " ".join(str(0x430000 | event) for event in events)

    def registers(count):
        return " ".join([*(f"CTL{n},C" for n in range(count)), *(f"CTR{n},E,W=48" for n in range(count))])

    def rows(t):
        def counts(*rates):  # They all wrap within the second interval.
            return " ".join(str((t - 450) * rate % 2**48) for rate in rates)

        floats = controls(0x1C7, 0x4C7, 0x10C7, 0x40C7, 0x2C7, 0x8C7, 0x20C7, 0x80C7)
        core = counts(10**8, 0, 0, 10**8, 0, 10**8, 0, 0, 4 * 10**9, 2 * 10**9)
        return [
            *(f"intel_8pmc3 {cpu} {floats} {core}" for cpu in "01"),
            f"intel_skx_imc 3a/0a.2 {controls(0x304, 0xC04, 0xB01)} {counts(3 * 2**22, 2**22, 2**21)}",
            *(f"intel_skx_cha {n}/0 {controls(0x73D, 0x3334)} {counts(10 + 20 * n, 100)}" for n in (0, 1)),
            *(f"intel_rapl {n} {(220_000_000 + 100_000 * t) % 262_144_000}" for n in (0, 1)),
            f"ib_ext mlx5_0/1 1 {5 + t * 2**18} {5 + t * 2**19} {5 + t * 512} {5 + t * 512}",
            f"ib_sw mlx5_0/1 {5 + t} {5 + t}",
            f"llite scratch-clilov {t} {t} {3 * t} {2 * t} {100 * t} {4 * t}",
            f"mdc scratch-clilov {2 * t} {500 * t}",
            f"osc scratch-clilov {5 * t} {4000 * t}",
            f"nvidia_gpu 0 {2**34} {2**32} 200000 80",
        ]

    schemas = header(
        f"!intel_8pmc3 {registers(8)} FIXED_CTR0,E,W=48 FIXED_CTR1,E,W=48",
        f"!intel_skx_imc {registers(3)}",
        f"!intel_skx_cha {registers(2)}",
        "!intel_rapl MSR_PKG_ENERGY_STATUS,E,U=mJ,W=32",
        "!ib_ext port_select,C port_xmit_data,E,U=4B port_rcv_data,E,U=4B port_xmit_pkts,E port_rcv_pkts,E",
        "!ib_sw rx_bytes,E,U=4B tx_bytes,E,U=4B",
        "!llite read_bytes,E,U=B write_bytes,E,U=B open,E close,E seek,E getattr,E",
        *(f"!{type} reqs,E wait,E,U=us" for type in ("mdc", "osc")),
        "!nvidia_gpu memtotal,U=B memused,U=B power,U=mW utilization",
    )
    store_logs(store, schemas + "".join(at(t, *rows(t)) for t in (0, 300, 600)))
    expected = {
        "avg_cpuusage": 1.2,
        "avg_cpi": 0.5,
        "avg_freq": None,
        "avg_pkg_watts": 200,
        "avg_flops_64b": 1.8,
        "avg_vector_width_64b": 4.5,
        "avg_flops_32b": 0.8,
        "avg_flops": 2.6,
        "avg_mbw": 1,
        "avg_page_hitrate": 7 / 8,
        "avg_sf_evictrate": 0.2,
        "max_sf_evictrate": 0.3,
        "avg_fabricbw": 3,
        "max_packetrate": 1024,
        "avg_gpu_util": 80,
        "gpu_mem_hwm": 4,
        "max_mds": 9,
        "avg_openclose": 5,
        "avg_mdcwait": 250,
        "avg_oscreqs": 5,
        "avg_oscwait": 800,
    }
    [found] = query(store, f"select {', '.join(expected)} from job_metrics")
    assert dict(zip(expected, found, strict=True)) == pytest.approx(expected)
    assert query(store, "select sum(pkg_energy_j), sum(invalid_values) from cpu") == [(120_000, 0)]


def test_release_3_with_its_fast_rows(tmp_path):
    content = f"""$hpcperfstats 3.0
$hostname c1
!host_mem mem_total,U=KB mem_used,U=KB dirty,U=KB,R=S file_pages,U=KB slab,U=KB
!host_ps ctxt,E load_15,R=S
!host_ib port_xmit_data,E,U=4B,W=32 port_rcv_data,E,U=4B,W=32 port_xmit_packets,E,W=32 port_xmit_pkts,E
!host_opa port_xmit_data,E port_xmit_pkts,E
!lustre_llite vfs_read_ops,E vfs_read_bytes,E,U=B vfs_open_ops,E vfs_close_ops,E
!host_cpu_hw instr_retired_any,E,W=48 cycles_unhalted_core,E,W=48 fp_arith_inst_retired_scalar_double,E,W=48
!intel_x86_uncore_imc_spr dram_cas_reads,E,W=48
!nvidia_gpu gpu_util gpu_mem_total_mb,U=MB gpu_mem_used_mb,U=MB power_usage,U=W sm_active

{START_S}.5 - c1
host_mem 0 @full 100 50 1 20 10
host_ps - @full 5 250
host_cpu_hw 0 @full 10 20 0

{START_S + 30}.5 0 c1
host_mem 0 @fast 100 60 20 10
host_ps - @fast 6
host_cpu_hw 0 @fast 15 50 0
host_ib mlx5_0.1 @fast {2**32 - 1} 0 7 0
host_opa hfi1_0/1 @fast 1000 9
lustre_llite work-clilov @fast 1 4096 2 3
intel_x86_uncore_imc_spr mbox0 @fast 5
nvidia_gpu 0 @fast 90 81920 1024 350 75
nvidia_gpu 1 @fast 0 0 0 0 0
"""
    first, last = samples(tmp_path, content)
    assert [(one.cpu[0].mem_uncached_bytes, one.cpu[0].load15_milli) for one in (first, last)] == [
        (20 * 1024, 2500),
        (30 * 1024, None),
    ]
    assert [(one.tx_bytes, one.rx_bytes, one.tx_packets, one.saturated) for one in last.nic] == [
        (None, None, 9, ""),
        (4 * (2**32 - 1), None, 7, "tx_bytes"),
    ]
    assert [(one.filesystem, one.read_bytes, one.metadata_ops) for one in last.lustre] == [("work", 4096, 5)]
    assert [(one.instructions, one.cycles, one.flops_64b) for one in last.perf] == [(5, 30, None)]
    assert [
        (one.util_pct, one.mem_used_bytes, one.power_mw, one.sm_active_bp, one.reserved) for one in last.gpu
    ] == [
        (90, 1024 * MIB, 350_000, 7500, 0),
        (None, None, None, None, 0),
    ]
    notes = " ".join(read(tmp_path, content).notes)
    assert "Omni-Path's bytes were skipped" in notes and "Types skipped: intel_x86_uncore_imc_spr." in notes


def test_each_byte_is_counted_once(tmp_path):
    schemas = "!block rd_ios,E rd_sectors,E,U=512B wr_ios,E", "!net rx_bytes,E,U=B", "!opa PortXmitData,E"
    disks = ["sda 1 2 0", "dm-0 1 2 0", "md0 1 2 0", "nvme0n1 0 0 0", "nvme0c0n1 1 3 0", "nvme0c1n1 1 4 0"]
    names = "eth0", "eth0.12", "bond0", "ib0", "lo"
    rows = [*(f"block {disk}" for disk in disks), *(f"net {name} 1" for name in names), "opa hfi1_0/1 125000"]
    [only] = samples(tmp_path, header(*schemas) + at(0, *rows))
    assert [(one.device, one.read_bytes) for one in only.disk] == [("sda", 1024), ("nvme0n1", 7 * 512)]
    assert [one.medium for one in only.nic[:5]] == [
        "ethernet",
        "virtual",
        "virtual",
        "infiniband",
        "loopback",
    ]
    assert only.nic[5].tx_bytes == 10**6


def test_a_reset_or_a_wrap_that_may_be_hidden_gives_no_increase(tmp_path):
    schemas = "!intel_hsw FIXED_CTR0,E,W=48", "!intel_x86_rapl pkg_energy,E,U=mJ,W=32"
    points = [
        (0, 10**12, 200_000),
        (300, 10**12 + 5, 230_000),
        (600, 7, 20),
        (900, 9, 30_020),
        (4500, 19, 40_000),
    ]
    content = "".join(at(t, f"intel_hsw 0 {count}", f"intel_x86_rapl 0 {j * 1000}") for t, count, j in points)
    pairs = list(pairwise(samples(tmp_path, header(*schemas) + content)))
    assert [
        b.perf[0].instructions - a.perf[0].instructions if a.perf[0].epoch == b.perf[0].epoch else None
        for a, b in pairs
    ] == [5, None, 2, 10]
    assert [
        b.cpu[0].pkg_energy_range_uj and b.cpu[0].pkg_energy_uj - a.cpu[0].pkg_energy_uj for a, b in pairs
    ] == [3e10, None, 3e10, None]


def test_jobs_come_share_and_go(tmp_path):
    content = [
        at(0, jobs="-"),
        at(10, "%begin 7", jobs="0"),
        at(20, "%begin 7"),  # The monitor has restarted.
        at(30, jobs="7,8"),
        header(),
        at(40, "%end 7"),
        at(50, "%begin 7"),
        at(60, jobs="8"),
    ]
    found = samples(tmp_path, header() + "".join(content))
    assert [(one.cpu[0].jobs, one.cpu[0].reserved_cores) for one in found] == [
        (0, 0),
        (1, 2),
        (1, 2),
        (2, None),
        (1, 2),
        (1, 2),
        (1, 2),
    ]
    assert [
        (job.job_id, bool(job.cgroup_id), job.age_ms, job.cores) for one in found for job in one.job_usage
    ] == [
        *[("7", False, 0, 2), ("7", False, 10_000, 2), ("7", False, 20_000, None), ("8", False, 0, None)],
        *[("7", False, 30_000, 2), ("7", True, 0, 2), ("8", True, 0, 2)],
    ]
    assert {(one.boot_id, one.tick_ms, one.slow_tick_ms, one.node) for one in found} == {
        (0, 10_000, 10_000, "c1")
    }


def test_counters_are_not_compared_across_a_boot_a_new_cpu_or_a_missing_file(tmp_path):
    content = (
        day(0, 300, 600, 900)
        + header(uptime_s=100)
        + at(1200)
        + at(90_000)
        + at(90_300, "cpu 2 9 0 0 0 0 0 0")
    )
    assert [one.boot_id for one in samples(tmp_path, content)] == [0, 0, 0, 0, 1, 2, 3]


CLEAN = day(0, 300)
AS_SAVED = {
    "gzip": gzip.compress(CLEAN.encode()),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "prompts": f"ada@login1:~$ cat 1772366400\n{CLEAN}ada@login1:~$ ",
    "cut at a line's end": CLEAN + at(600).rpartition("cpu 1")[0],
    "cut within a value": CLEAN + at(600)[:-1],
    "cut within a sample's start": CLEAN + at(600)[:22],
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_as_people_save_it(tmp_path, content):
    assert samples(tmp_path, content) == samples(tmp_path, CLEAN)


REFUSED = {
    "line 11: the cpu row has 6 values for 7 columns": CLEAN.replace("15000 0", "15000", 1),
    "line 11: '1.5E+04' is not a count": CLEAN.replace("15000", "1.5E+04"),
    "line 7: this row cannot be read, since no `!gpu` line": CLEAN.replace("cpu 0", "gpu 0"),
    "line 9: 'oops' is neither a row nor": day(0) + "oops" + at(300),
    "line 2: the header of `$` and `!` lines is missing": at(0),
    "line 4: no column follows": CLEAN.replace(" ", ";"),
    "line 9: the sample has cpu 0 twice": day(0) + "cpu 0 1 1 1 1 1 1 1\n",
    "has no samples": header(),
    "is a tar archive": gzip.compress(b"c1/1772366400".ljust(257, b"\0") + b"ustar"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_bad_line_is_named(tmp_path, message, content):
    with refused(message):
        read(tmp_path, content)


def test_files_join_up_and_double_nothing(store):
    assert store_logs(store, day(620, 920), day(0, 300, 600), day(300, 600, 620)) == [(2, 0), (3, 0), (0, 3)]
    assert store_logs(store, day(0, 300, 600, 620, 920, 1220, 1520)) == [(2, 5)]
    assert query(store, "select interval_s, age_s, cgroup_id from job_usage order by ts") == [
        *[(None, 0, 0), (300, 300, 0), (300, 600, 0), (20, 620, 0), (300, 920, 0)],
        *[(None, 1220, 0), (300, 1520, 0)],
    ]
    assert query(store, "select elapsed_s, round(cpu_efficiency_pct, 6) from jobs") == [(1520, 60)]


def test_what_an_agent_measured_or_another_log_gave_is_not_counted_again(store):
    measured = [400, 401, 890, 910]
    ingest(
        store, *(sample(second, "c1", cpu={"cores": 2}, boot_id=str(second // 500)) for second in measured)
    )
    content = header("!nvidia_gpu memtotal,U=B utilization") + "".join(
        at(t, "nvidia_gpu 0 9 50") for t in range(0, 1800, 300)
    )
    gpus = log_of("index, power.draw", [(0, 0, 70)]).replace("14 12:00:06.780", "01 12:05:00.100")
    assert store_logs(store, content, gpus, node="c1") == [(5, 1), (1, 0)]
    assert query(store, "select interval_s from cpu where origin = 'imported' order by ts") == [
        (None,),
        (300,),
        (None,),
        (None,),
        (300,),
    ]
    assert query(store, "select minute(ts) from gpu where util_pct = 50 order by ts") == [
        (0,),
        (10,),
        (20,),
        (25,),
    ]


def test_the_file_names_its_node_unless_the_flag_does(tmp_path, monkeypatch):
    monkeypatch.setenv("RACKPULSE_NODE", "login1")
    paths = write(tmp_path, CLEAN, "a"), write(tmp_path, day(0, host="c2.example.org"), "b")
    result = run("import", *paths, "--data", tmp_path / "store")
    assert result.stdout.splitlines()[:3] == [
        f"{paths[0]}: stored 2 samples for node c1",
        "  It has 1 job from 2026-03-01 12:00:00 to 2026-03-01 12:05:00 UTC.",
        f"{paths[1]}: stored 1 sample for node c2",
    ]
    result = run("import", *paths, "--data", tmp_path / "store", "--node", "n1")
    assert (
        result.returncode == 1 and "c1.example.org and c2.example.org would both be node n1" in result.stderr
    )
