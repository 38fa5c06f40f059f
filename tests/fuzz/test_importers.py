"""A file is refused in one line, or all that was read from it can be stored."""

import gzip
import json

import pytest

from rackpulse.importers.contents import untracked
from rackpulse.importers.tacc.node_samples import NewSegment, node_samples
from rackpulse.model import Sample, decode_sample, encode
from rackpulse.model.messages import check_messages
from rackpulse.system.errors import RackpulseError
from tests.importers import logs
from tests.importers.fabric import samples as fabric
from tests.importers.fabric.test_checks import exported
from tests.importers.fabric.test_perftest_log import out_json
from tests.importers.nvidia import test_smi_dmon as smi_dmon
from tests.importers.nvidia import test_smi_report as smi_report
from tests.importers.nvidia import test_smi_xml as smi_xml
from tests.importers.nvidia.test_kernel_log import FALL, XID, journal
from tests.importers.slurm import test_sacct as sacct
from tests.importers.tacc import test_raw_files as tacc

TRES = [{"type": "cpu", "name": "", "count": 4}, {"type": "gres", "name": "gpu", "count": 2}]
JOB = {
    "job_id": 12,
    "name": "train",
    "user": "ada",
    "nodes": "n[1-2]",
    "restart_cnt": 0,
    "array": {"job_id": 9, "task_id": {"set": True, "infinite": False, "number": 4}},
    "state": {"current": ["COMPLETED"]},
    "exit_code": {"return_code": 0, "signal": {"id": 9}},
    "time": {"submission": 1773489600, "start": 1773489605, "end": 1773493205, "limit": 90},
    "tres": {"allocated": TRES},
    "steps": [{"time": {"total": {"seconds": 60}}, "tres": {"requested": {"total": TRES}}}],
}
TACC_ROWS = {
    "!mem MemTotal,U=KB MemFree,U=KB MemUsed,U=KB": "mem 0 1000 400 600",
    "!net rx_bytes,E,U=B tx_bytes,E,U=B": "net eth0 100 200",
    "!block rd_sectors,E,U=512B wr_sectors,E,U=512B": "block sda 10 20",
    "!llite read_bytes,E,U=B write_bytes,E,U=B open,E": "llite /work 1 2 3",
}
FILES = {
    "sacct": sacct.CLEAN,
    "sacct's JSON": json.dumps({"meta": {"plugin": {"name": "Slurm"}}, "jobs": [JOB]}),
    "HPCPerfStats": tacc.header(*TACC_ROWS)
    + "".join(tacc.at(at, *TACC_ROWS.values()) for at in (0, 60, 120)),
    "nvidia-smi's report": smi_report.CLEAN,
    "nvidia-smi's XML": smi_xml.CLEAN,
    "nvidia-smi dmon": smi_dmon.CLEAN,
    "a journal": journal("n1") + journal("n2", "\n    ".join(FALL)) + f"n3: [Sat Mar 14 12:00:06 2026] {XID}",
    "nvidia-smi's CSV": logs.log_of(
        "index, name, utilization.gpu [%], memory.used [MiB], power.draw [W], clocks_throttle_reasons.active",
        [(at, gpu, "H100", "50 %", "1024 MiB", "70.25 W", "0x0004") for at in range(3) for gpu in (0, 1)],
    ),
    "kernel log": f"2026-03-14T12:00:00,5+00:00 {XID}2026-03-14T12:00:09,5+00:00 {XID.replace('79', '31')}",
    "ClusterKit's report": fabric.REPORT,
    "ClusterKit's matrix": fabric.matrix([[0, 1250, 2500], [0, 3750]]),
    "nccl-tests": fabric.nccl_run(),
    "perftest": fabric.perftest_run(),
    "perftest's JSON": out_json(BW_average=262.14, MsgRate=0.5),
    "our own JSON": None,
}


def messages_of(contents):
    def message(ts_us, tick_ms=1000, **parts):
        return Sample(node="n1", ts_us=ts_us, tick_ms=tick_ms, boot_id="", **parts)

    for log in contents.gpu_logs:
        for sweep in log.sweeps:
            yield message(log.times_us[sweep[0]], log.tick_ms, gpu=list(map(log.reading, sweep)))
    yield from (message(event.ts_us, events=[event]) for event in contents.events)
    yield from (message(run.seen_us, job_records=[run.record]) for run in contents.runs)
    for log in contents.node_logs:
        yield from node_samples(log.node, [NewSegment(log.snapshots, {})], untracked)
    for check in contents.checks:
        yield from check_messages(check)


@pytest.mark.parametrize("name", FILES)
def test_damaged_files(fuzz, tmp_path, name):
    whole = FILES[name] or exported(fabric.only_check(tmp_path, fabric.REPORT)).decode()
    assert logs.read(tmp_path, whole).count()

    def damaged(mutator):
        if mutator.random() < 0.03:
            return mutator.bytes(gzip.compress(whole.encode(), mtime=0))
        return mutator.file(whole)

    def read(content):
        for message in messages_of(logs.read(tmp_path, content)):
            decode_sample(encode(message))

    fuzz(80, damaged, read, RackpulseError)
