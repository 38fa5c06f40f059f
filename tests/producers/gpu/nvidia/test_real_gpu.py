import csv
import shutil
import subprocess

import pytest

from rackpulse.model.catalogue import GPU
from rackpulse.model.metrics import Counter
from rackpulse.producers.verify.gpu_tools import NVIDIA_SMI_FIELDS
from tests.support.programs import run
from tests.support.samples import query

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no nvidia-smi, so no real GPU"),
]
# The pairing of fields is that of `doctor --verify`. The units are not taken from our code: a view has
# nvidia-smi's own unit, except that memory is in bytes instead of MiB.
# A median over some seconds may drift 1.5 times as far as one reading does, except as listed here.
DRIFTS = {
    "memory.used": 64,
    "memory.reserved": 1,
    "memory.total": 1,
    "enforced.power.limit": 1,
    "power.draw.instant": 60,
}


def view_column(field):
    metric = GPU.metrics[field]
    column = (metric.column or field) + ("_total" if isinstance(metric, Counter) else "")
    return f"{column} / 1048576" if column.endswith("_bytes") else column


# Each of our columns, with nvidia-smi's field and how far a reading may drift between the two.
NUMBERS = {
    view_column(field): (theirs, DRIFTS.get(theirs, 1.5 * tolerance))
    for theirs, (field, _, tolerance) in NVIDIA_SMI_FIELDS.items()
} | {"pcie_width_top": ("pcie.link.width.max", 0), "mean_power_w": ("power.draw", 30)}
# Some GPUs and drivers give these to us and not to nvidia-smi, or the other way round.
MAY_BE_ONE_SIDED = ("temp_margin_c", "mean_power_w", "rows_remapped_")
TEXTS = {
    "device": "index",
    "name": "name",
    "serial": "serial",
    "vbios": "vbios_version",
    "compute_capability": "compute_cap",
}


def nvidia_smi(field):
    """Return the field by UUID: None where the GPU lacks it, and nothing if nvidia-smi does not know it."""
    command = ["nvidia-smi", f"--query-gpu=uuid,{field}", "--format=csv,noheader,nounits"]
    result = subprocess.run(command, capture_output=True, text=True)
    rows = csv.reader([] if result.returncode else result.stdout.splitlines(), skipinitialspace=True)
    return {uuid: None if value == "N/A" or value.startswith("[") else value for uuid, value in rows}


def ours(data, column, view):
    return dict(query(data, f"select uuid, {column} from {view} group by 1"))


def test_a_real_gpu_agrees_with_nvidia_smi(tmp_path):
    before = {field: nvidia_smi(field) for field, _ in NUMBERS.values()}
    assert run("up", "--no-dashboard", "--duration", 5, "--data", tmp_path).returncode == 0
    after = {field: nvidia_smi(field) for field in before}

    states = ours(tmp_path, "max(state)", "gpu")
    assert states and states == dict.fromkeys(nvidia_smi("index"), "ok")
    faults = "select reason from source where source = 'gpu' and state = 'failed'"
    assert query(tmp_path, faults) == []
    for column, (field, drift) in NUMBERS.items():
        medians = ours(tmp_path, f"median({column})", "gpu")
        for uuid in before[field]:
            value, theirs = medians[uuid], [before[field][uuid], after[field][uuid]]
            if value is not None and None not in theirs:
                assert min(map(float, theirs)) - drift <= value <= max(map(float, theirs)) + drift, field
            elif not column.startswith(MAY_BE_ONE_SIDED):
                assert [value, *theirs] == [None] * 3, field
    for column, field in TEXTS.items():
        assert nvidia_smi(field).items() <= ours(tmp_path, f"max({column})", "gpu_inventory").items(), field
