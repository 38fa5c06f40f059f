import asyncio
import errno
import shutil
import time

import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.collectors.perf import groups
from rackpulse.producers.collectors.perf.collector import PerfCollector
from tests.support.trees import TickedCollector, errors, write

CYCLES, DOUBLES, READS, TSC = (0, 0), (4, 0x01C7), (20, 0x0F04), (9, 0)
WORK = {CYCLES: 1000, DOUBLES: 100, READS: 10, TSC: 5000}
PMUS = "sys/bus/event_source/devices"


def group_of(node, event, cpu):
    return next(group for group in node.groups if (group.events[0][:2], group.cpu) == (event, cpu))


def test_each_interval_is_scaled_by_its_own_share(node):
    assert node.tick()[0].cycles == 0
    assert node.tick(WORK, share=lambda group: 0.5 if group.cpu else 0.25)[0].cycles == 2 * 1000
    assert node.tick({CYCLES: 50}, share=lambda group: 0.1)[0].cycles == 2 * 1050


@pytest.mark.parametrize("share", [0, 0.01])
def test_a_group_that_hardly_ran_on_one_cpu_costs_its_sums_and_then_the_epoch(node, share):
    node.jobs = {("on it", 1): frozenset({1, 2}), ("beside it", 2): frozenset({0})}
    first, crowded = node.tick(), group_of(node, DOUBLES, cpu=1)
    during = node.tick(WORK, share=lambda group: share if group is crowded else 1)
    for owner in (0, "on it"):
        reading = during[owner]
        assert (reading.flops, reading.flops_64b, reading.flops_32b, reading.cycles) == (None, None, 0, 2000)
    assert (during[1].flops, during["beside it"].flops) == (200, 100)
    assert errors(node.source) == ["FLOPs: something else was using the counters"]
    after, later = node.tick(WORK), node.tick(WORK)
    assert {owner for owner in first if after[owner].epoch != first[owner].epoch} == {0, "on it"}
    assert (later[0].epoch, later[0].flops - after[0].flops, errors(node.source)) == (after[0].epoch, 200, [])


def test_one_missing_memory_channel_costs_its_socket_the_sum(node):
    node.tick()
    crowded = group_of(node, (21, 0x0F04), cpu=2)
    readings = node.tick(WORK, share=lambda group: group is not crowded)
    assert (readings[0].dram_bytes, readings[1].dram_bytes) == (640, None)


def test_a_job_has_only_the_whole_intervals_in_which_it_had_its_cpus(node):
    node.tick()
    node.jobs = {("7", 70): frozenset({1, 2, 3})}
    arrived, ran = node.tick(WORK)["7"], node.tick(WORK)["7"]
    assert (arrived.cycles, ran.cycles, ran.cgroup_id, ran.epoch) == (0, 3000, 70, arrived.epoch)
    node.jobs = {("7", 70): frozenset({1})}
    shrunk, ran_on = node.tick(WORK)["7"], node.tick(WORK)["7"]
    assert (shrunk.cycles, ran_on.cycles) == (0, 1000) and ran.epoch != shrunk.epoch == ran_on.epoch
    node.jobs = {}
    assert node.tick(WORK).keys() == {0, 1}
    node.jobs = {("7", 70): frozenset({1})}
    assert node.tick(WORK)["7"].epoch != ran_on.epoch


def test_a_job_without_cpus_or_with_an_unknown_one_has_no_reading(node):
    node.jobs = {("7", 70): frozenset(), ("8", 80): frozenset({3, 4})}
    assert node.tick().keys() == {0, 1}


def test_a_cpu_that_goes_offline_starts_a_new_epoch(node):
    before = node.tick()
    write(node.root, {"sys/devices/system/cpu/online": "0,2-3\n"})
    assert node.tick(WORK)[0].epoch != before[0].epoch
    assert node.tick(WORK)[0].cycles == 1000
    assert {group.cpu for group in node.groups} == {0, 2, 3}


@pytest.mark.parametrize("counted_ns", [0, 1000])
def test_a_cpu_that_left_and_returned_between_two_reads_is_opened_again(node, counted_ns):
    before, dead = node.tick(), group_of(node, CYCLES, cpu=1)
    dead.is_alive, dead.snapshot = False, dead.snapshot._replace(enabled_ns=counted_ns, running_ns=counted_ns)
    time.sleep(0.001)
    assert node.tick(WORK)[0].cycles is None
    assert node.tick(WORK)[0].epoch != before[0].epoch
    assert node.tick(WORK)[0].cycles == 2000 and not dead.is_open


def test_a_register_that_falls_is_no_increase(node):
    node.tick()
    assert node.tick({CYCLES: -5})[0].cycles is None


def test_counts_wrap_into_a_new_epoch(node):
    node.tick()
    before, after = node.tick({CYCLES: 2**61 - 1})[0], node.tick({CYCLES: 4})[0]
    assert (before.cycles, after.cycles) == (2**62 - 2, 6) and before.epoch != after.epoch


def test_each_start_has_its_own_epoch(make_node):
    assert len({make_node("GenuineIntel", 6, 0x6A).tick()[0].epoch for _ in range(2)}) == 2


def test_without_rights_it_says_so_once_and_tries_again(node, monkeypatch):
    monkeypatch.setattr(groups, "RETRY_S", 0)
    node.refusals = {(number, 0): errno.EACCES for number in range(40)}
    assert node.tick() == {}
    health = node.source.health.as_reading("perf")
    assert health.state == "denied" and "CAP_PERFMON" in health.fix
    assert health.reason.count("may not read hardware counters") == 1
    node.refusals = {}
    assert node.tick()[0].cycles == 0


@pytest.mark.parametrize(
    ("level", "fix"),
    [
        (0, "Look for a denial by SELinux"),
        (2, "Give the agent CAP_PERFMON"),
        (3, "Set kernel.perf_event_paranoid=2 and give the agent CAP_PERFMON"),  # Debian's default.
        (4, "Set kernel.perf_event_paranoid=2 and give the agent CAP_PERFMON"),  # Ubuntu's.
    ],
)
def test_the_fix_for_a_refusal_suits_the_paranoid_level(node, level, fix):
    write(node.root, {"proc/sys/kernel/perf_event_paranoid": f"{level}\n"})
    node.refusals = {(number, 0): errno.EACCES for number in range(40)}
    node.tick()
    health = node.source.health.as_reading("perf")
    assert health.fix.startswith(fix)
    assert (f"perf_event_paranoid={level}" in health.reason) == (level != 2)


def test_a_group_that_one_cpu_refuses_is_held_on_none(node):
    node.refusals = {(9, 3): errno.EINVAL}
    assert node.tick()[0].clock_cycles is None
    assert errors(node.source) == ["clock rate: the kernel or the hypervisor does not offer the events"]
    assert not any(group.events[0].type == 9 for group in node.groups)


def test_short_of_descriptors_it_counts_what_fits(node):
    node.descriptors = 4 * (2 + 3 + 4) + 3
    reading = node.tick()[0]
    assert (reading.cycles, reading.flops_32b, reading.flops_64b, reading.flops) == (0, 0, None, None)
    assert node.source.health.as_reading("perf").fix == "Raise the agent's limit of open files."


def test_a_driver_that_is_loaded_later_is_used(node, tmp_path):
    (node.root / PMUS / "uncore_cha_0").rename(tmp_path / "away")
    assert node.tick()[0].llc_reads is None
    assert "intel_uncore" in node.source.health.errors[0].fix
    (tmp_path / "away").rename(node.root / PMUS / "uncore_cha_0")
    assert node.tick()[0].llc_reads == 0


@pytest.mark.parametrize("missing", [f"{PMUS}/cpu", "sys"])
def test_a_virtual_machine_has_one_reason(node, missing):
    shutil.rmtree(node.root / missing)
    assert node.tick() == {} and node.source.health.state == "absent"
    assert errors(node.source) == ["hardware counters: this machine offers none, like most virtual machines"]


def test_a_made_up_tree_is_never_counted_on_the_real_processor(node):
    source = TickedCollector(PerfCollector(AgentSettings(root=node.root), dict), interval_s=8)
    assert source.collect() == []
    assert errors(source) == [
        f"hardware counters: {node.root} does not hold the running kernel's /proc and /sys"
    ]


def test_closing_is_final(node):
    node.tick()
    asyncio.run(node.perf.close())
    assert node.groups == [] and node.tick() == {} and node.groups == []
