import os
import subprocess
from pathlib import Path

import pytest

from rackpulse.producers.collectors.disks import DiskCollector, FilesystemCollector
from tests.support.trees import errors, guarded, write


def test_the_x86_capture_gives_whole_disks_only(capture):
    source = guarded(DiskCollector, capture("host/host-mixed-x86.tar.gz"), exclude_devices=("sdc",))
    disks = {disk.device: (disk.read_bytes, disk.written_bytes, disk.busy_us) for disk in source.collect()}
    assert disks.keys() == {"sda", "sdb", "vda", "mmcblk0", "nvme0n1"}
    assert disks["sda"] == (513_713_216_512, 258_916_880_384, 9_653_880_000)
    assert disks["nvme0n1"] == (2_377_714_176, 20_199_236_096, 222_766_000)


def test_a_path_to_an_nvme_disk_is_not_a_second_disk(tmp_path):
    write(
        tmp_path,
        {"proc/diskstats": "".join(f"259 0 {name}{' 1' * 11}\n" for name in ("nvme3c3n1", "nvme3n1"))},
    )
    assert [disk.device for disk in guarded(DiskCollector, tmp_path).collect()] == ["nvme3n1"]


def test_a_disk_that_an_older_kernel_leaves_at_zero_has_the_traffic_of_its_paths(tmp_path):
    counts = {"nvme0c0n1": 3, "nvme0c1n1": 4, "nvme0n1": 0}
    write(
        tmp_path, {"proc/diskstats": "".join(f"259 0 {name}{f' {n}' * 11}\n" for name, n in counts.items())}
    )
    [disk] = guarded(DiskCollector, tmp_path).collect()
    assert (disk.device, disk.read_bytes, disk.busy_us) == ("nvme0n1", 7 * 512, None)


def test_this_machines_space_is_what_df_shows():
    readings = guarded(FilesystemCollector, Path("/")).collect()
    assert readings
    for one in readings:
        _, figures = subprocess.check_output(
            ["df", "-B1", "--output=size,used,avail", one.mount]
        ).splitlines()
        total, used, free = map(int, figures.split())
        assert (one.total_bytes, one.used_bytes, one.free_bytes) == pytest.approx(
            (total, used, free), abs=2**30
        )


def test_each_local_file_system_is_read_once_and_only_where_it_really_is(tmp_path):
    number = tmp_path.stat().st_dev
    here = f"{os.major(number)}:{os.minor(number)}"
    mounts = [
        (here, r"/my\040data/bound", "ext4 /dev/sdb"),
        (here, r"/my\040data", "ext4 /dev/sdb"),
        ("8:77", "/", "xfs /dev/sda"),
        ("0:51", "/home", "nfs4 server:/home"),
        ("7:1", "/snap/core", "squashfs /dev/loop1"),
    ]
    table = "".join(f"1 1 {device} / {mount} rw shared:1 - {kind} rw\n" for device, mount, kind in mounts)
    source = guarded(FilesystemCollector, write(tmp_path, {"proc/1/mountinfo": table, "my data/bound/x": ""}))
    assert [(one.mount, one.type) for one in source.collect()] == [("/my data", "ext4")]
    assert errors(source) == [f"space of /: it is not mounted under {tmp_path}"]
