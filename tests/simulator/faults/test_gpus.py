import pytest

from tests.support.simulated import MICRO, gpus_of, samples_at, struck

SIGNS = {
    "xid_48_memory": lambda gpu: gpu.ecc_uncorrected and gpu.remap_pending,
    "xid_64_remap_failed": lambda gpu: gpu.remap_failed,
    "xid_79_off_the_bus": lambda gpu: gpu.state == "lost",
    "needs_reset": lambda gpu: gpu.recovery_action != "none",
    "thermal_slowdown": lambda gpu: gpu.held_back_bits & 0x20 and gpu.temp_c > 84,
    "pcie_narrow": lambda gpu: gpu.pcie_width < 16,
    "pcie_replays": lambda gpu: gpu.pcie_replays > 150,
    "nvlink_errors": lambda gpu: gpu.nvlink_crc_errors,
    "nvlink_down": lambda gpu: gpu.nvlinks_up < 18,
}


@pytest.mark.parametrize("kind", SIGNS)
def test_only_the_labelled_gpu_shows_the_fault_and_only_after_its_onset(kind):
    fleet, label = struck(kind)
    shown = [
        [place for place, gpu in gpus_of(samples).items() if SIGNS[kind](gpu)]
        for samples in samples_at(fleet, 99, 300)
    ]
    assert shown == [[], [(label.node, label.device)]]


def test_a_cascade_is_logged_in_order_for_its_gpu():
    fleet, label = struck("xid_48_memory")
    events = samples_at(fleet, 101)[0][label.node].events
    assert [(event.code, event.device) for event in events] == [(code, label.device) for code in (48, 63, 94)]


def test_a_power_brake_at_least_halves_the_clocks_of_one_node():
    fleet, label = struck("power_brake")
    for (node, _), gpu in gpus_of(samples_at(fleet, 110)[0]).items():
        assert bool(gpu.held_back_bits & 0x80) == (gpu.sm_clock_mhz <= 1980 / 2) == (node == label.node)


def test_the_gpus_after_a_missing_one_move_up():
    fleet, label = struck("missing_after_reboot")
    before, after = (samples[label.node] for samples in samples_at(fleet, 90, label.span.start_us / MICRO))
    assert [gpu.device for gpu in after.gpu] == list("0123456")
    assert [gpu.uuid for gpu in after.gpu] == [gpu.uuid for gpu in before.gpu if gpu.device != label.device]
