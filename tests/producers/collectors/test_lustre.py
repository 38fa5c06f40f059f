import os
import re
import shutil
import subprocess
import sys

import pytest

from rackpulse.model.readings.host import METADATA_OPERATIONS
from rackpulse.producers.collectors.lustre import LustreCollector
from tests.conftest import captured
from tests.support.programs import require
from tests.support.trees import errors, guarded, write

PROC, DEBUGFS, SYSFS = "proc/fs/lustre", "sys/kernel/debug/lustre", "sys/fs/lustre"
LLITE = "llite/work-ffff01/stats"
MDC = "mdc/work-MDT0000-mdc-ffff01/stats"
OSC, OTHER_OSC = "osc/work-OST0000-osc-ffff01/stats", "osc/work-OST000a-osc-ffff01/stats"


def client(root, files, layout=DEBUGFS):
    header = "snapshot_time             1.5 secs.nsecs\n"
    return write(root, {f"{layout}/{name}": header + lines for name, lines in files.items()})


def waits(count, sum_us):
    return f"req_waittime {count} samples [usecs] 1 9 {sum_us} 18446744073709551615\n"


def only_reading(root):
    [reading] = guarded(LustreCollector, root).collect()
    return reading


def test_the_capture_of_2_10(capture):
    reading = only_reading(capture("lustre/client-2.10-tree.tar.gz"))
    assert (reading.filesystem, reading.opens_and_closes, reading.metadata_ops) == ("lustrefs", 232, 555)
    assert reading.written_bytes == 93_813_797_294_080
    assert (reading.mdc_requests, round(reading.mdc_wait_us / 7_604, 2)) == (7_604, 408.13)
    assert (reading.osc_requests, round(reading.osc_wait_us / 18_259_672, 2)) == (18_259_672, 6_040.50)


def test_the_capture_of_2_14(tmp_path):
    output = captured("lustre/lctl-client-2.14.txt").read_text()
    _, *parts = re.split(r"^(\S+\.stats)=\n", output, flags=re.MULTILINE)
    blocks = zip(parts[::2], parts[1::2], strict=True)
    write(tmp_path, {f"{DEBUGFS}/{name.replace('.', '/')}": block for name, block in blocks})
    reading = only_reading(tmp_path)
    assert (reading.filesystem, reading.read_bytes) == ("ai400x2", 0)
    assert (reading.opens_and_closes, reading.metadata_ops) == (71_911_108, 179_814_322)
    assert reading.mdc_requests is reading.mdc_wait_us is reading.osc_requests is reading.osc_wait_us is None


def test_the_captures_with_a_start_time(tmp_path):
    names = {LLITE: "lustre/llite-stats-start-time.txt", OSC: "lustre/osc-stats-start-time.txt"}
    write(tmp_path, {f"{DEBUGFS}/{file}": captured(name).read_text() for file, name in names.items()})
    reading = only_reading(tmp_path)
    assert (reading.opens_and_closes, reading.metadata_ops) == (90, 462)
    assert (reading.read_bytes, reading.written_bytes) == (96, 176_653)  # Without the osc's 102,925.
    assert (reading.osc_requests, round(reading.osc_wait_us / 304, 2)) == (304, 1_479.57)


@pytest.mark.parametrize("layout", [PROC, DEBUGFS])
def test_mounts_and_targets_are_summed_by_file_system(tmp_path, layout):
    files = {
        LLITE: "read_bytes 2 samples [bytes] 10 20 30 500\nopen 3 samples [regs]\nseek 99 samples [regs]\n",
        "llite/work-ffff02/stats": "read_bytes 1 samples [bytes] 5 5 5\nmkdir 4 samples [usecs] 1 2 6 10\n",
        "llite/old-home-ffff03/stats": "close 7 samples [regs]\n",
        MDC: "",
        OSC: waits(2, 10),
        OTHER_OSC: waits(3, 20),
        "osc/work-OST0000-osc-MDT0000/stats": waits(1000, 1000),  # A server's.
    }
    source = guarded(LustreCollector, client(tmp_path, files, layout))
    home, work = sorted(source.collect(), key=lambda reading: reading.filesystem)
    assert (work.read_bytes, work.written_bytes, work.opens_and_closes, work.metadata_ops) == (35, 0, 3, 7)
    assert (work.mdc_requests, work.mdc_wait_us, work.osc_requests, work.osc_wait_us) == (0, 0, 5, 30)
    assert (home.filesystem, home.opens_and_closes, home.osc_requests) == ("old-home", 7, None)
    assert "requests to storage servers of old-home: the client has no osc statistics" in errors(source)


def test_there_are_23_metadata_operations(tmp_path):
    lines = "".join(f"{name} 1 samples [regs]\n" for name in [*METADATA_OPERATIONS, "seek", "getxattr"])
    assert only_reading(client(tmp_path, {LLITE: lines})).metadata_ops == 23


def test_a_file_in_both_layouts_counts_once(tmp_path):
    client(tmp_path, {OSC: waits(2, 10)}, PROC)
    assert only_reading(client(tmp_path, {OSC: waits(2, 10), OTHER_OSC: waits(1, 1)})).osc_requests == 3


def test_the_epoch_lasts_until_a_file_is_cleared_comes_or_goes(tmp_path):
    source = guarded(LustreCollector, tmp_path)

    def epoch_with(files):
        client(tmp_path, files)
        return source.collect()[0].epoch

    first = epoch_with({LLITE: "", OSC: waits(5, 50), OTHER_OSC: waits(5, 50)})
    assert epoch_with({OSC: waits(6, 60)}) == first
    cleared = epoch_with({OSC: "", OTHER_OSC: waits(500, 5000)})  # The sum still grows.
    assert epoch_with({}) == cleared
    joined = epoch_with({MDC: waits(1, 1)})
    shutil.rmtree((tmp_path / DEBUGFS / OSC).parent)
    left, restarted = epoch_with({}), only_reading(tmp_path).epoch
    assert len({first, cleared, joined, left, restarted}) == 5


@pytest.mark.parametrize("line", ["req_waittime 3 samples [usecs]\n", waits(3, -1), waits("x", 1)])
def test_one_garbled_target_costs_the_sum_of_its_kind(tmp_path, line):
    source = guarded(
        LustreCollector, client(tmp_path, {MDC: waits(1, 4), OSC: waits(2, 10), OTHER_OSC: line})
    )
    [reading] = source.collect()
    assert (reading.mdc_requests, reading.osc_requests, reading.osc_wait_us) == (1, None, None)
    assert "requests to storage servers of work: the line req_waittime is garbled" in errors(source)


def test_a_mount_without_debugfs_says_how_to_get_it(tmp_path):
    source = guarded(LustreCollector, write(tmp_path, {f"{SYSFS}/llite/work-ffff01/uuid": ""}))
    assert source.collect() == []
    assert source.health.as_reading("lustre").fix == f"Mount debugfs at {tmp_path}/sys/kernel/debug."


def test_an_excluded_file_system_is_not_read(tmp_path):
    assert guarded(LustreCollector, client(tmp_path, {LLITE: ""}), exclude_devices=("work",)).collect() == []


@pytest.mark.parametrize(
    ("has_lustre", "expected"),
    [(True, "denied Run the agent as root, or give it CAP_DAC_READ_SEARCH."), (False, "absent")],
)
def test_a_closed_debugfs_matters_only_with_lustre(tmp_path, has_lustre, expected):
    require("setpriv")
    client(tmp_path, {LLITE: ""})
    write(tmp_path, {f"{SYSFS}/llite/work-ffff01/uuid": ""} if has_lustre else {})
    script = f"""
from pathlib import Path
from rackpulse.config.agent import AgentSettings
from rackpulse.producers.runtime.guard import GuardedReader
from rackpulse.producers.collectors.lustre import LustreCollector
source = GuardedReader(LustreCollector(AgentSettings(root=Path({str(tmp_path)!r}))).read, 60, 60)
source.start()
assert source.take(60) == []
print(source.health.state, source.health.errors[0].fix)
"""
    without_capabilities = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    (tmp_path / DEBUGFS).parent.chmod(0)
    try:
        output = subprocess.check_output([*without_capabilities, sys.executable, "-c", script], text=True)
    finally:
        (tmp_path / DEBUGFS).parent.chmod(0o700)
    assert output.strip() == expected
