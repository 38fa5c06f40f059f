"""Readings never land on another GPU. In these logs a GPU's power is its number."""

import pytest

from tests.importers.logs import START_US, log_of, read, readings, refused


def turns(gpus, sweeps, step_s=1):
    return [(sweep * step_s + gpu * 0.023, gpu) for sweep in range(sweeps) for gpu in range(gpus)]


def devices(contents):
    assert all(r.power_mw == int(r.device) * 1000 for r in readings(contents))
    return [
        "".join(log.gpu_ids[row].device for row in one) for log in contents.gpu_logs for one in log.sweeps
    ]


@pytest.mark.parametrize(("gpus", "sweeps", "step_s"), [(2, 50, 1), (8, 3, 5), (4, 1, 1), (2, 50, 0.2)])
def test_unnamed_gpus_that_take_turns(tmp_path, gpus, sweeps, step_s):
    log = log_of("power.draw", turns(gpus, sweeps, step_s))
    with refused(f"line 2...burst of {gpus} rows...--gpus"):
        read(tmp_path, log)
    assert devices(read(tmp_path, log, gpus=gpus)) == ["01234567"[:gpus]] * sweeps


@pytest.mark.parametrize("step_s", [0.1, 1, 60])
def test_one_unnamed_gpu_needs_no_flag(tmp_path, step_s):
    rows = [(number * step_s + 3600 * (number >= 50), 0) for number in range(100)]
    assert devices(read(tmp_path, log_of("power.draw", rows))) == ["0"] * 100


@pytest.mark.parametrize("gpus", [2, 3, 8])
def test_a_wrong_number_of_gpus(tmp_path, gpus):
    with refused(f"a sweep of 4, which does not fit --gpus {gpus}"):
        read(tmp_path, log_of("power.draw", turns(4, 10)), gpus=gpus)


def test_a_missing_row_costs_its_sweep_and_shifts_no_gpu(tmp_path):
    rows = turns(3, 6)
    contents = read(tmp_path, log_of("power.draw", rows[:3] + rows[4:-1]), gpus=3)
    assert devices(contents) == ["012"] * 4 + ["01"]
    assert "Rows skipped because their GPU is unknown: 2." in contents.notes


def test_unnamed_gpus_with_one_time_go_by_their_order(tmp_path):
    log = log_of("power.draw", [(second, gpu) for second in range(3) for gpu in range(2)])
    with refused("two different readings...--gpus"):
        read(tmp_path, log)
    assert devices(read(tmp_path, log, gpus=2)) == ["01"] * 3


def test_a_log_that_starts_within_a_sweep(tmp_path):
    contents = read(tmp_path, log_of("index, power.draw", [(*row, row[1]) for row in turns(3, 3)[2:]]))
    assert devices(contents) == ["2", "012", "012"]
    assert readings(contents)[2].monotonic_us == START_US + 1_023_000


def test_a_lost_gpu_keeps_its_uuid(tmp_path):
    log = log_of("index, uuid, power.draw", [(0, 3, "GPU-a", 70), (1, 3, "[GPU is lost]", "[GPU is lost]")])
    assert [(r.uuid, r.device) for r in readings(read(tmp_path, log))] == [("GPU-a", "3")] * 2


def test_a_gpu_known_by_its_address_is_named_as_in_events(tmp_path):
    [one] = readings(read(tmp_path, log_of("pci.bus_id, power.draw", [(0, "00000000:1A:00.0", 70)])))
    assert (one.uuid, one.device) == ("pci-0000:1a:00", "0000:1a:00")
