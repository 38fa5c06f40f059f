import random

import pytest

from rackpulse.simulator.faults.catalogue import FAULTS, inject
from rackpulse.simulator.fleet import Fleet
from rackpulse.simulator.queue import QueueSpec
from tests.support.simulated import MICRO, NODES, STEADY, gpus_of, growth, ports_of, samples_at, struck


@pytest.mark.parametrize("kind", [kind for kind in FAULTS if kind.startswith("hang_") and "lone" not in kind])
def test_in_a_hang_the_peers_spin_at_low_power_and_nothing_moves(kind):
    fleet, label = struck(kind)
    earlier, later = samples_at(fleet, 110, 170)
    assert set(growth(gpus_of(earlier), gpus_of(later), "nvlink_tx_bytes").values()) == {0}
    assert max(growth(ports_of(earlier), ports_of(later), "tx_bytes").values()) < 60 * 1000
    apart = {
        place
        for place, gpu in gpus_of(later).items()
        if gpu.util_pct < 100 or gpu.power_mw > gpu.power_limit_mw / 4
    }
    culprits = {
        place for place in gpus_of(later) if place[0] == label.node and label.device in (None, place[1])
    }
    assert apart == culprits


def test_a_lone_spinner_has_only_idle_peers():
    fleet, label = struck("hang_lone_spinner")
    busy = {place: gpu.util_pct for place, gpu in gpus_of(samples_at(fleet, 110, 170)[1]).items()}
    assert busy == dict.fromkeys(busy, 0) | {(label.node, label.device): 100}


@pytest.mark.parametrize(
    ("node_kind", "published_w", "limit_mw"), [("t4", 41, 70_000), ("l40s", 97, 350_000), ("gb10", 15, None)]
)
def test_small_gpus_spin_at_their_published_power(node_kind, published_w, limit_mw):
    fleet = Fleet(dict.fromkeys(NODES, node_kind), [QueueSpec("gpu", NODES, [STEADY], range(1))], 0, 0)
    inject("hang_all_alike", random.Random(0), fleet, fleet.queues[0], 100 * MICRO)
    working, hung = (gpus_of(samples)["sim001", "0"] for samples in samples_at(fleet, 90, 170))
    assert (
        hung.power_mw == pytest.approx(published_w * 1000, rel=0.1) and working.power_mw > 1.3 * hung.power_mw
    )
    assert (hung.util_pct, hung.mem_util_pct, hung.power_limit_mw) == (100, 0, limit_mw)
    assert (working.mem_util_pct == 0) == (node_kind == "gb10")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [kind for kind in FAULTS if kind.startswith("straggler_")])
def test_a_straggler_takes_10_to_30_percent_from_every_link_of_its_job(kind, seed):
    moments = samples_at(struck(kind, seed)[0], *range(120, 361, 15))
    for devices_of, counter, usual_per_s in [
        (gpus_of, "nvlink_tx_bytes", STEADY.nvlink_bytes_per_s),
        (ports_of, "tx_bytes", STEADY.rdma_bytes_per_s),
    ]:
        moved = growth(devices_of(moments[0]), devices_of(moments[-1]), counter).values()
        assert 0.68 < min(moved) / 240 / usual_per_s < 0.92
        assert max(moved) / min(moved) < 1.04


@pytest.mark.parametrize("kind", ["straggler_heat", "straggler_clock", "straggler_no_cause"])
def test_a_slow_gpu_computes_longer_while_its_peers_wait_fully_busy(kind):
    fleet, label = struck(kind)
    gpus = gpus_of(samples_at(fleet, 110, 170)[1])
    slow = gpus.pop((label.node, label.device))
    assert {gpu.util_pct for gpu in gpus.values()} == {100}
    assert slow.sm_active_bp > max(gpu.sm_active_bp for gpu in gpus.values())
    assert (slow.sm_clock_mhz < 0.95 * 1980) == (kind != "straggler_no_cause")


@pytest.mark.parametrize("seed", range(4))
def test_the_label_lists_the_reserved_gpus_that_idle(seed):
    fleet, label = struck("idle_gpus", seed)
    gpus = gpus_of(samples_at(fleet, 110, 170)[1])
    assert {gpu.job_id for gpu in gpus.values()} == {label.job_id}
    assert [
        f"{node} GPU {index}" for (node, index), gpu in gpus.items() if not gpu.util_pct
    ] == label.idle_gpus
