import asyncio
import csv
import shutil
import signal
import subprocess

import psutil
import pytest
from msgspec.structs import replace

from rackpulse.model import GpuReading
from rackpulse.producers import gpu
from rackpulse.producers.gpu import GpuSource
from tests.support.nvml import MIB
from tests.support.programs import run, sql, wait_until

LOADED = GpuReading(
    0,
    "GPU-0",
    "0",
    util_pct=100,
    mem_used_bytes=19818 * MIB,
    mem_total_bytes=81559 * MIB,
    temp_c=59,
    mem_temp_c=54,
    power_mw=631_950,
    power_limit_mw=700_000,
    sm_clock_mhz=1980,
    held_back_bits=0,
    ecc_uncorrected=0,
    pcie_replays=67,
)
SECOND = replace(LOADED, uuid="GPU-1", device="1")


@pytest.fixture
def collect():
    with asyncio.Runner() as runner:
        source = GpuSource(interval_s=2)
        yield lambda: [replace(reading, monotonic_us=0) for reading in runner.run(source.collect())]
        runner.run(source.close())


def test_every_value_passes_through_the_real_binding(nvml, collect):
    assert wait_until(collect) == [LOADED, SECOND]


def test_an_old_driver_answers_through_the_older_calls(nvml, collect):
    nvml.use_driver("OLD")
    assert wait_until(collect)[0] == replace(LOADED, mem_used_bytes=(19818 + 479) * MIB)


def test_what_a_card_lacks_is_not_zero_and_not_news(nvml, collect, capfd):
    nvml.set(0, busy="error 3", mem_temp="error 3", ecc_uncorrected="error 4")
    assert wait_until(collect)[0] == replace(LOADED, util_pct=None, mem_temp_c=None, ecc_uncorrected=None)
    assert capfd.readouterr().err == ""


def test_a_lost_card_costs_only_its_own_row(nvml, collect, capfd):
    nvml.set(0, handle="error 15")
    assert wait_until(collect) == collect() == [SECOND]
    assert capfd.readouterr().err.count("GPU 0 failed") == 1


def test_a_call_that_hangs_costs_only_its_own_value(nvml, collect):
    nvml.set(0, power="hang")
    wait_until(lambda: collect() == [replace(LOADED, power_mw=None), SECOND])
    nvml.set(0, power=631_950)
    wait_until(lambda: collect() == [LOADED, SECOND])


def test_a_driver_that_loads_later_is_found_without_complaint(nvml, collect, caplog):
    nvml.set(init="error 9")
    assert collect() == []
    nvml.set(init=0)
    assert (wait_until(collect), caplog.messages) == ([LOADED, SECOND], [])


def test_a_crashed_library_is_started_again(nvml, collect, caplog):
    nvml.set(1, temp="crash")
    wait_until(lambda: collect() == [] and "its process ended" in caplog.text)
    nvml.set(1, temp=59)
    assert wait_until(collect) == [LOADED, SECOND]


def test_a_frozen_child_is_replaced(nvml, collect, caplog, monkeypatch):
    wait_until(collect)
    monkeypatch.setattr(gpu, "_SILENCE_LIMIT_S", 1)
    [child] = [one for one in psutil.Process().children() if "rackpulse.producers.gpu_child" in one.cmdline()]
    child.send_signal(signal.SIGSTOP)
    assert collect() == []
    assert wait_until(collect) == [LOADED, SECOND]
    assert "stopped answering" in caplog.text and not child.is_running()


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no nvidia-smi, so no real GPU")
def test_a_real_card_agrees_with_nvidia_smi(tmp_path):
    # Each of our columns, with nvidia-smi's field and how far a reading may drift between the two.
    fields = {
        "util_pct": ("utilization.gpu", 15),
        "mem_used_bytes / 1048576": ("memory.used", 64),
        "mem_total_bytes / 1048576": ("memory.total", 1),
        "temp_c": ("temperature.gpu", 3),
        "mem_temp_c": ("temperature.memory", 3),
        "power_w": ("power.draw", 30),
        "power_limit_w": ("enforced.power.limit", 1),
        "sm_clock_mhz": ("clocks.sm", 150),
        "ecc_uncorrected_total": ("ecc.errors.uncorrected.volatile.total", 0),
    }

    def nvidia_smi():
        asked = ",".join(["uuid", *(field for field, _ in fields.values())])
        command = ["nvidia-smi", f"--query-gpu={asked}", "--format=csv,noheader,nounits"]
        rows = csv.reader(subprocess.check_output(command, text=True).splitlines(), skipinitialspace=True)
        return {uuid: values for uuid, *values in rows}

    before = nvidia_smi()
    assert run("up", "--no-dashboard", "--duration", 5, "--data", tmp_path).returncode == 0
    after = nvidia_smi()
    medians = ", ".join(f"median({column})" for column in fields)
    ours = {row["uuid"]: row["v"] for row in sql(tmp_path, f"select uuid, [{medians}] v from gpu group by 1")}
    assert ours.keys() == before.keys()
    for uuid, values in ours.items():
        for (field, drift), value, *theirs in zip(
            fields.values(), values, before[uuid], after[uuid], strict=True
        ):
            if theirs[0][0].isdigit():
                assert min(map(float, theirs)) - drift <= value <= max(map(float, theirs)) + drift, field
            else:
                assert value is None, field
