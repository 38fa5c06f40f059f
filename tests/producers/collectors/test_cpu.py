import os

import pytest

from rackpulse.producers.collectors.cpu import CpuCollector
from tests.support.trees import guarded, write


def read(root):
    [reading] = guarded(CpuCollector, root).collect()
    return reading


def package(number, energy_uj, zone="intel-rapl"):
    files = {"name": f"package-{number}", "energy_uj": energy_uj, "max_energy_range_uj": 1000}
    return {f"sys/class/powercap/{zone}:{number:x}/{name}": value for name, value in files.items()}


def test_the_x86_capture(capture):
    reading = read(capture("host/host-mixed-x86.tar.gz"))
    assert reading.cores == 8
    assert reading.busy_us == (301854 + 612 + 111922 + 2 + 3944) * 10_000  # Guest time is not added again.
    assert reading.mem_total_bytes == 3_831_959_552
    assert reading.mem_used_bytes is None  # This kernel gives no MemAvailable.
    assert (reading.load1_milli, reading.load5_milli, reading.load15_milli) == (210, 370, 390)
    assert (reading.pkg_energy_uj, reading.pkg_energy_range_uj) == (240_422_366_267, 262_143_328_850)
    assert (reading.cpu_some_us, reading.io_some_us, reading.io_full_us) == (
        14_036_781,
        159_886_802,
        159_229_614,
    )
    assert (reading.memory_some_us, reading.memory_full_us, reading.irq_full_us) == (0, 0, 8494)


def test_the_arm_capture(capture):
    root = capture("host/host-gb10-arm.tar.gz")
    reading = read(root)
    _, _, nice, _, _, _, irq, softirq, *_ = (root / "proc/stat").read_text().split()
    assert reading.cores == 20
    assert reading.busy_us == 6_728_200_000 + 3_765_340_000 + (int(nice) + int(irq) + int(softirq)) * 10_000
    assert (reading.mem_total_bytes, reading.mem_used_bytes) == (125_508_468 * 1024, 3_770_656 * 1024)
    assert (reading.load1_milli, reading.pkg_energy_uj, reading.cpu_some_us) == (None, None, None)


def test_packages_add_up_and_their_doubles_do_not(tmp_path):
    reading = read(write(tmp_path, package(0, 900) | package(1, 300) | package(0, 900, "intel-rapl-mmio")))
    assert (reading.packages, reading.pkg_energy_uj) == (2, (900 + 300) % 1000)


def test_packages_after_the_tenth_have_letters_in_their_zones_names(tmp_path):
    files = {name: value for number in range(18) for name, value in package(number, 10).items()}
    reading = read(write(tmp_path, files))
    assert (reading.packages, reading.pkg_energy_uj) == (18, 180)


def test_half_of_the_packages_is_no_figure(tmp_path):
    reading = read(write(tmp_path, package(0, 900) | package(1, "") | {"proc/loadavg": "1 2 3"}))
    assert (reading.pkg_energy_uj, reading.load15_milli) == (None, 3000)


@pytest.mark.parametrize("garbage", ["", "cpu\n", "cpu a b c d e f g h i j\n"])
def test_a_garbled_and_a_hanging_file_cost_only_their_own_values(tmp_path, garbage):
    write(tmp_path, {"proc/stat": garbage, "proc/loadavg": "0.50 0.25 0.10 1/80 7"})
    os.mkfifo(tmp_path / "proc/meminfo")
    reading = read(tmp_path)
    assert (reading.busy_us, reading.mem_total_bytes, reading.load1_milli) == (None, None, 500)


def test_the_figures_that_stand_in_for_a_jobs_cgroup(tmp_path):
    sizes_kib = {"MemTotal": 1000, "MemFree": 300, "Buffers": 20, "Cached": 200, "SwapCached": 5, "Slab": 75}
    files = {
        "proc/stat": "cpu  700 20 100 0 0 30 40 0 0 0\ncpu0 700 20 100 0 0 30 40 0 0 0\n",
        "proc/meminfo": "".join(f"{name}: {size:8} kB\n" for name, size in sizes_kib.items()),
        "sys/devices/system/cpu/cpu0/topology/thread_siblings": "00000001,00000001\n",
    }
    reading = read(write(tmp_path, files))
    assert (reading.user_us, reading.task_us) == (700 * 10_000, (700 + 20 + 100) * 10_000)
    assert (reading.mem_uncached_bytes, reading.threads_per_core) == (400 * 1024, 2)


@pytest.mark.parametrize(("line", "kills"), [("oom_kill 3\n", 3), ("", None), ("oom_kill x\n", None)])
def test_oom_kills_are_unknown_on_a_kernel_that_does_not_count_them(tmp_path, line, kills):
    files = {"proc/vmstat": f"drop_slab 7\n{line}numa_hit 9\n", "proc/loadavg": "1 2 3"}
    assert read(write(tmp_path, files)).oom_kills == kills
