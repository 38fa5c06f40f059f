"""Each failure of the GPUs, as the samples show it."""

import os
import shutil
import signal
import time

import psutil
import pytest

from rackpulse.producers.gpu import child_backend
from rackpulse.producers.gpu.pause import GpuPause
from tests.support.programs import is_running, wait_until
from tests.support.trees import write

pytestmark = pytest.mark.slow

BOTH = {"GPU-0": "ok", "GPU-1": "ok"}
SECOND_LOST = {"GPU-0": "ok", "GPU-1": "lost"}
SHORT_TIMEOUTS = {"interval": 2}
"""A call counts as hanging after half a second."""


@pytest.fixture
def start(start):
    """Whatever happens to the GPUs, the other collectors must be in every sample."""
    nodes = []
    yield lambda *arguments, **settings: nodes.append(start(*arguments, **settings)) or nodes[-1]
    for node in nodes:
        assert {(len(sample.cpu), len(sample.nic)) for sample in node.samples} == {(1, 1)}


def states(sample):
    return {gpu.uuid: gpu.state for gpu in sample.gpu}


def until_gpus(node, expected, health="ok"):
    return node.until(lambda sample: states(sample) == expected and node.health.state == health)


def until_listed(node, *uuids):
    node.until(lambda sample: sample.inventory and tuple(c.uuid for c in sample.inventory.gpus) == uuids)


def event_kinds(node):
    return [(event.kind, event.uuid) for event in node.events]


def healths(node):
    return {row.state for sample in node.samples for row in sample.source if row.source == "gpu"}


def nvml_processes():
    children = filter(is_running, psutil.Process().children())
    return [child for child in children if "rackpulse.producers.gpu.nvidia.child" in child.cmdline()]


def driver_lists(root, *buses):
    shutil.rmtree(root / "proc/driver", ignore_errors=True)
    write(root, {f"proc/driver/nvidia/gpus/0000:{bus}:00.0/information": "" for bus in buses})


@pytest.mark.parametrize("error", [15, 999], ids=["lost", "unknown"])
def test_a_gpu_off_the_bus_keeps_its_row_and_has_no_values(nvml, start, error):
    node = start()
    node.settle()
    nvml.set(1, all=f"error {error}")
    until_gpus(node, SECOND_LOST, "failed")
    first, second = sorted(node.settle().gpu, key=lambda gpu: gpu.device)
    assert (first.temp_c, second.device, second.temp_c, second.util_pct) == (59, "1", None, None)
    assert "GPU 1: the GPU is lost" in node.health.reason
    assert (len(node.inventory.gpus), node.events) == (2, [])
    nvml.set(1, all=0)
    until_gpus(node, BOTH)


def test_a_gpu_that_still_has_its_handle_may_be_lost_too(nvml, start):
    nvml.set(1, **dict.fromkeys(["temp", "power", "sm_clock"], "error 999"))
    gpus = until_gpus(start(), SECOND_LOST, "failed").gpu
    assert {gpu.uuid: gpu.util_pct for gpu in gpus} == {"GPU-0": 100, "GPU-1": None}


def test_a_gpu_that_was_lost_before_the_start_is_named_by_its_index(nvml, start):
    nvml.set(0, all="error 15")
    node = start()
    until_gpus(node, {"GPU-1": "ok"}, "failed")
    assert "GPU 0: the GPU is lost" in node.health.reason


def test_the_only_gpu_stays_lost_though_nvml_no_longer_starts(nvml, start):
    nvml.set(count=1)
    node = start()
    node.settle()
    nvml.set(init="error 999")
    nvml.set(0, all="error 15")
    assert states(node.until(lambda _: "does not start" in node.health.reason)) == {"GPU-0": "lost"}


def test_a_gpu_that_needs_a_reset_keeps_what_it_can_tell(nvml, start):
    nvml.set(1, power="error 16")
    gpu = until_gpus(start(), {"GPU-0": "ok", "GPU-1": "reset required"}, "failed").gpu[1]
    assert (gpu.power_mw, gpu.temp_c) == (None, 59)


def test_a_call_that_never_returns_costs_only_its_own_value(nvml, start):
    def until_values(*expected):
        node.until(lambda sample: {(gpu.power_mw, gpu.temp_c) for gpu in sample.gpu} == set(expected))

    nvml.set(0, power="hang")
    node = start(**SHORT_TIMEOUTS)
    until_values((None, 59), (631_950, 59))
    assert node.health.state == "stalled" and "power of GPU 0: no answer" in node.health.reason
    nvml.set(0, power=500_000)
    until_values((500_000, 59), (631_950, 59))


def test_a_slow_call_that_never_returns_costs_only_its_own_value(nvml, start):
    nvml.set(0, compute="hang", remapped="0 4 1 0")
    node = start(**SHORT_TIMEOUTS)
    sample = node.until(lambda sample: any(gpu.remap_pending for gpu in sample.gpu))
    assert {gpu.processes for gpu in sample.gpu} == {None}
    assert node.health.state == "stalled" and "processes of GPU 0: no answer" in node.health.reason


def test_a_gpu_that_answers_nothing_is_neither_lost_nor_gone(nvml, start):
    node = start(**SHORT_TIMEOUTS)
    until_listed(node, *BOTH)
    nvml.set(0, all="hang")
    until_gpus(node, {"GPU-1": "ok"}, "stalled")
    assert node.events == []


def test_a_gpu_that_is_slow_at_the_start_has_not_appeared(nvml, start):
    nvml.set(1, handle="hang")
    node = start(**SHORT_TIMEOUTS)
    until_gpus(node, {"GPU-0": "ok"}, "stalled")
    nvml.set(1, handle=0)
    until_listed(node, *BOTH)
    assert node.events == []


def test_a_gpu_that_hangs_from_the_start_does_not_hide_the_others(nvml, start, monkeypatch):
    monkeypatch.setattr(child_backend, "WAIT_FOR_EVERY_GPU_S", 0)
    nvml.set(1, handle="hang")
    node = start(**SHORT_TIMEOUTS)
    until_listed(node, "GPU-0")
    assert node.health.state == "stalled"


def test_a_start_that_hangs_is_waited_for(nvml, start):
    nvml.set(init="hang")
    node = start(**SHORT_TIMEOUTS)
    assert node.until_health("stalled").gpu == []
    nvml.set(init=0)
    until_gpus(node, BOTH)


def test_a_driver_that_starts_after_the_agent_is_found_at_once(nvml, start, root, monkeypatch):
    monkeypatch.setattr(child_backend, "FIRST_RETRY_S", 3600)
    nvml.set(init="error 9")
    node = start()
    assert node.until_health("absent").gpu == []
    assert "the driver is not loaded" in node.health.reason
    nvml.set(init=0)
    driver_lists(root, "19", "3b")
    until_listed(node, *BOTH)
    assert (states(node.tick()), node.health.state, node.events) == (BOTH, "ok", [])


def test_a_library_that_is_installed_after_the_agent_started(nvml, start, tmp_path, monkeypatch):
    monkeypatch.setattr(child_backend, "FIRST_RETRY_S", 0)
    # An empty file also hides a real driver's library.
    monkeypatch.setenv("LD_LIBRARY_PATH", str(write(tmp_path / "lib", {"libnvidia-ml.so.1": ""})))
    node = start()
    node.until_health("absent")
    assert (node.tick().gpu, node.health.reason) == ([], "GPUs: there is no libnvidia-ml.so.1")
    nvml.use_driver("NEW")
    until_gpus(node, BOTH)


def test_a_reloaded_driver_gets_a_new_process(nvml, start):
    node = start()
    node.settle()
    [old] = nvml_processes()
    nvml.set(all="error 18")
    assert node.until_health("failed").gpu == []
    nvml.set(all=0, driver="595.84")
    node.until(lambda _: node.inventory.gpu_driver == "595.84")
    assert (states(node.tick()), node.health.state, node.events) == (BOTH, "ok", [])
    assert not is_running(old)


def test_a_gpu_that_appears(nvml, start, root):
    driver_lists(root, "19", "3b")
    node = start()
    node.settle()
    nvml.add_gpu(2)
    nvml.set(count=3)
    driver_lists(root, "19", "3b", "4c")
    until_listed(node, "GPU-0", "GPU-1", "GPU-2")
    assert (len(node.tick().gpu), event_kinds(node), healths(node)) == (
        3,
        [("device_added", "GPU-2")],
        {"ok"},
    )


def test_a_new_start_that_takes_longer_than_a_tick_is_no_stall(nvml, start, root):
    node = start(**SHORT_TIMEOUTS)
    until_gpus(node, BOTH)
    nvml.set(init="hang")
    driver_lists(root, "19", "3b")
    node.until(lambda sample: not sample.gpu)
    node.tick()  # NVML is given two seconds to start, which is more than this tick has.
    assert "does not answer" not in node.health.reason


def test_a_gpu_that_vanishes_and_leaves_its_index_to_another(nvml, start, root):
    driver_lists(root, "19", "3b")
    node = start()
    node.settle()
    nvml.set(0, all="error 15")
    until_gpus(node, {"GPU-0": "lost", "GPU-1": "ok"}, "failed")
    nvml.set(count=1)
    nvml.set(0, all=0, uuid="GPU-1", pci="00000000:3B:00.0")
    driver_lists(root, "3b")
    until_listed(node, "GPU-1")
    assert [(gpu.uuid, gpu.device, gpu.state) for gpu in node.tick().gpu] == [("GPU-1", "0", "ok")]
    assert (event_kinds(node), node.health.state) == ([("device_removed", "GPU-0")], "ok")


@pytest.mark.parametrize("name", ["gpu1", "GPU-1", "0000:3b:00.0", "00000000:3B:00.0"])
def test_an_excluded_gpu_is_left_alone(nvml, start, name):
    nvml.set(1, temp="crash", name="crash", events="crash")
    node = start(exclude_devices=(name,))
    assert states(node.settle()) == {"GPU-0": "ok"}
    assert ([gpu.uuid for gpu in node.inventory.gpus], healths(node)) == (["GPU-0"], {"ok"})


def test_a_gpu_is_excluded_once_it_tells_its_address(nvml, start):
    nvml.set(1, pci="error 10")
    node = start(exclude_devices=("0000:3b:*",))
    node.settle()
    nvml.set(1, pci="00000000:3B:00.0")
    assert states(node.settle()) == {"GPU-0": "ok"}
    assert [gpu.uuid for gpu in node.inventory.gpus] == ["GPU-0"]


def test_with_every_gpu_excluded_the_source_is_absent(start):
    node = start(exclude_devices=("GPU-*",))
    assert node.until_health("absent").gpu == []
    assert healths(node) == {"absent"}


def test_a_user_whom_nvml_refuses(nvml, start):
    nvml.set(init="error 4")
    node = start()
    assert node.until_health("denied").gpu == []
    assert "/dev/nvidia" in node.health.fix


def test_a_user_whom_some_calls_refuse_gets_the_rest(nvml, start):
    nvml.set(0, used="error 4", compute="error 4")
    node = start()
    gpu = node.settle().gpu[0]
    assert (gpu.mem_used_bytes, gpu.processes, gpu.temp_c, gpu.state) == (None, None, 59, "ok")
    assert (node.health.state, node.health.fix) == ("denied", "Run the agent as root.")


def test_a_gpu_that_refuses_the_user_does_not_freeze_the_inventory(nvml, start):
    nvml.set(1, handle="error 4")
    node = start()
    assert (states(node.settle()), node.health.state) == ({"GPU-0": "ok"}, "denied")
    for vbios in ("96.00", "96.01"):
        nvml.set(0, uuid=f"GPU-{vbios}", vbios=vbios)
        node.settle()
        assert [gpu.vbios for gpu in node.inventory.gpus] == [vbios]


def test_a_pause_lets_go_of_nvml_until_it_is_withdrawn(nvml, start, tmp_path):
    pause, node = GpuPause(tmp_path), start(tmp_path, **SHORT_TIMEOUTS)
    until_gpus(node, BOTH)
    assert pause.is_held() and nvml_processes()
    nvml.set(0, power="hang")  # The process ends even while a call hangs.
    node.until_health("stalled")
    pause.request(time.time() + 3600)
    assert node.until(lambda _: not pause.is_held()).gpu == []
    assert (node.tick().gpu, node.health.state, nvml_processes()) == ([], "paused", [])
    nvml.set(0, power=1)
    pause.withdraw()
    until_gpus(node, BOTH)
    assert pause.is_held() and node.events == []


def test_an_agent_that_starts_in_a_pause_waits_for_its_end(start, tmp_path):
    pause = GpuPause(tmp_path)
    pause.request(time.time() + 3600)
    node = start(tmp_path)
    assert (node.tick().gpu, node.health.state, nvml_processes()) == ([], "paused", [])
    assert not pause.is_held()
    pause.request(time.time() - 1)
    until_gpus(node, BOTH)


def test_a_crashed_library_is_started_again(nvml, start):
    nvml.set(1, temp="crash")
    node = start()
    assert node.until_health("failed").gpu == []
    assert "the NVML process ended" in node.health.reason
    nvml.set(1, temp=59)
    until_gpus(node, BOTH)


def test_a_frozen_process_is_replaced(start, monkeypatch):
    node = start(**SHORT_TIMEOUTS)
    until_gpus(node, BOTH)
    [child] = nvml_processes()
    child.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as hurry:
        hurry.setattr(child_backend, "SILENCE_LIMIT_S", 0)
        node.until(lambda sample: not sample.gpu and "NVML does not answer" in node.health.reason)
    assert node.health.state == "stalled"
    until_gpus(node, BOTH)
    assert not is_running(child)


def test_ctrl_c_does_not_reach_an_nvml_process_that_is_still_starting(nvml, programs, tmp_path):
    agent = programs.rackpulse("agent", "--spool", tmp_path / "spool")
    [child] = wait_until(lambda: [one for one in agent.descendants() if "nvidia.child" in str(one.cmdline())])
    assert os.getpgid(child.pid) != agent.pid
    agent.interrupt()
