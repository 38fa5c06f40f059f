import pytest
from msgspec.structs import replace

from tests.conftest import captured
from tests.support.node_rules import alerts, episode, story, told
from tests.support.nvidia_node import Node
from tests.support.nvidia_smi import load_text

HEALTHY = {
    "state": "ok", "recovery_action": "none", "util_pct": 100, "held_back_bits": 0, "temp_c": 59,
    "sm_clock_mhz": 1980, "sm_clock_top_mhz": 1980, "pcie_gen": 5, "pcie_gen_top": 5, "pcie_width": 16,
    "pcie_width_top": 16, "nvlinks_up": 18, "remap_pending": 0, "remap_failed": 0, "ecc_uncorrected": 0,
    "pcie_replays": 67, "nvlink_crc_errors": 900, "nvlink_replays": 5, "nvlink_recoveries": 1,
}  # fmt: skip
UNREAD = dict.fromkeys(HEALTHY)
JOINED = {"nvlink_fabric": "ok"}
REBOOTED = {"boot_id": "second"}


def gpus(count=4, every=None, **odd):
    """GPU 2 has the odd fields."""
    healthy = [HEALTHY | {"uuid": f"GPU-{n}", "device": str(n), "job_id": f"j{n}"} for n in range(count)]
    return {"gpu": [gpu | (every or {}) | (odd if gpu["device"] == "2" else {}) for gpu in healthy]}


def growing(name, per_s, **more):
    return lambda second: gpus(**{name: HEALTHY[name] + int(per_s * second)}, **more)


@pytest.mark.parametrize(
    ("fault", "rule", "severity", "hold_s"),
    [
        ({"ecc_uncorrected": 2}, "gpu_ecc", "critical", 0),
        ({"remap_pending": 1}, "gpu_remap", "warning", 0),
        ({"retirement_pending": 1}, "gpu_remap", "warning", 0),
        ({"remap_failed": 1}, "gpu_remap", "critical", 0),
        ({"recovery_action": "reboot"}, "gpu_needs_reset", "critical", 0),
        ({"recovery_action": "drain peer traffic"}, "gpu_needs_reset", "warning", 0),
        ({"recovery_action": "recover imex domain"}, "gpu_needs_reset", "critical", 0),
        ({"recovery_action": "action 99"}, "gpu_needs_reset", "warning", 0),
        ({"state": "reset required"}, "gpu_needs_reset", "critical", 0),
        (UNREAD | {"state": "lost", "job_id": None}, "gpu_lost", "critical", 0),
        ({"held_back_bits": 0x20}, "gpu_thermal", "warning", 60),
        ({"held_back_bits": 0x40}, "gpu_thermal", "critical", 60),
        ({"held_back_bits": 0x48}, "gpu_thermal", "critical", 60),
        ({"held_back_bits": 0x88}, "gpu_power_brake", "critical", 10),
        ({"held_back_bits": 0x08}, "gpu_power_brake", "critical", 10),
        ({"pcie_width": 8}, "pcie_narrow", "warning", 30),
        ({"nvlinks_up": 17}, "nvlink_down", "critical", 30),
    ],
)
def test_a_fault_names_its_gpu_after_the_hold_and_resolves_two_minutes_later(fault, rule, severity, hold_s):
    raised = alerts(story({0: gpus(), 10: gpus(**fault), 105: gpus()}, until=250))
    assert episode(raised) == (rule, "2", severity, 10, 10 + hold_s, 100 + 120)
    assert (raised[0].evidence["uuid"], raised[0].job_id, raised[0].jobs) == ("GPU-2", "j2", ("j2",))
    assert raised[0].summary.startswith("n1 GPU 2: ")


HOT, REPLAYING = gpus(held_back_bits=0x20), growing("pcie_replays", 30 / 60)
LOOK_ALIKES = {
    "at the power cap": {0: gpus(held_back_bits=0x4, sm_clock_mhz=1400)},
    "idle": {0: gpus(), 10: gpus(held_back_bits=0x1, pcie_gen=1, util_pct=0, sm_clock_mhz=345)},
    "idle with fewer lanes": {0: gpus(), 10: gpus(util_pct=0, pcie_width=8)},
    "a placeholder link": {0: gpus(pcie_gen=1, pcie_gen_top=1, pcie_width=1)},
    "the fabric manager starts": {0: gpus(every={"nvlink_fabric": "joining"}), 200: gpus(every=JOINED)},
    "idle with the thermal bit": {0: gpus(held_back_bits=0x21, util_pct=0)},
    "old errors": {0: gpus(ecc_uncorrected=7, pcie_replays=10**6)},
    "counter reset": {0: gpus(ecc_uncorrected=7), 10: gpus(pcie_replays=0, nvlink_crc_errors=0)},
    "more errors after a reboot": {0: gpus(), 10: gpus(nvlink_crc_errors=10**6) | REBOOTED},
    "unread": {0: gpus(), 10: gpus(**UNREAD), 300: gpus()},
    "55 s of heat": {0: HOT, 60: gpus()},
    "heat before and after a silence": {0: HOT, 40: None, 370: HOT},
    "heat before and after unread minutes": {0: HOT, 5: gpus(**UNREAD), 300: HOT, 305: gpus()},
    "slowdowns of an instant": {0: lambda second: gpus(held_back_bits=0x8 * (second % 15 == 0))},
    "MIG is turned on": {0: gpus(), 10: gpus(nvlinks_up=0, mig_instances=7)},
    "never had NVLinks": {0: gpus(nvlinks_up=0)},
    "the driver loads late": {0: gpus(), 10: None, 60: REBOOTED, 250: gpus() | REBOOTED},
    "GPUs come one by one": {0: gpus(), 10: REBOOTED, 150: gpus(2) | REBOOTED, 170: gpus() | REBOOTED},
    "links train one by one": {0: gpus(), 10: gpus(nvlinks_up=0), 100: gpus(nvlinks_up=9), 110: gpus()},
    "a GPU is swapped": {0: gpus(), 10: None, 100: gpus(uuid="GPU-new", nvlinks_up=12) | REBOOTED},
    "the source is paused": {0: gpus(), 10: {"sources": {"gpu": "paused"}}},
    "31 replays a minute": {0: growing("pcie_replays", 31 / 60)},
    "30 replays a minute and a silence": {0: REPLAYING, 100: None, 150: REPLAYING},
}  # fmt: skip


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_raises_nothing(name):
    assert alerts(story(LOOK_ALIKES[name], until=400)) == []


def test_heat_that_comes_and_goes_within_seconds_is_one_episode():
    phases = {0: lambda second: gpus(held_back_bits=0x20 * (second % 10 == 0)), 205: gpus()}
    assert episode(alerts(story(phases, until=400))) == ("gpu_thermal", "2", "warning", 0, 60, 320)


def test_a_brake_on_eight_cool_gpus_is_one_power_fault_of_the_node():
    [alert] = alerts(
        story({0: gpus(8, every={"held_back_bits": 0x88, "sm_clock_mhz": 86, "temp_c": 30})}, 60)
    )
    assert (alert.rule, alert.device) == ("gpu_power_brake", None)
    assert alert.summary == "n1 has a power fault: the power brake slows 8 of its 8 GPUs, to 86 of 1980 MHz"


@pytest.mark.parametrize(
    ("name", "found"),
    [
        ("535.161.08.out.0.valid", [("gpu_power_brake", None)]),
        ("535.154.05.out.1.valid", []),
        ("535.129.03.out.0.valid.a10", [("gpu_remap", "0")]),
    ],
)
def test_real_nodes_with_a_power_brake_at_the_power_cap_and_with_a_pending_remap(nvml, tmp_path, name, found):
    load_text(nvml, captured(f"gpu/smi-q/nvidia-smi-query.{name}"))
    with Node(tmp_path / "node") as node:
        readings = node.settle().gpu
    samples = [replace(one, gpu=readings) for one in story({0: {}}, until=300)]
    assert readings and [(one.rule, one.device) for one in alerts(samples)] == found


@pytest.mark.parametrize(("generation", "most"), [(3, 8), (4, 16), (5, 31)])
def test_replays_are_judged_by_the_links_top_speed(generation, most):
    link = {"pcie_gen": 1, "pcie_gen_top": generation}
    phases = {
        second: gpus(pcie_replays=count, **link) for second, count in [(0, 0), (10, most), (20, most + 1)]
    }
    assert episode(alerts(story(phases, until=700))) == ("pcie_replays", "2", "warning", 20, 20, 620)


@pytest.mark.parametrize(
    ("name", "growth", "severity"),
    [
        ("nvlink_crc_errors", 1, "warning"),
        ("nvlink_crc_errors", 100 * 60 + 1, "critical"),
        ("nvlink_replays", 1, "warning"),
        ("nvlink_recoveries", 1, "critical"),
    ],
)
def test_nvlink_errors_count_from_what_the_gpu_had(name, growth, severity):
    raised = alerts(story({0: gpus(), 10: gpus(**{name: HEALTHY[name] + growth})}, until=700))
    assert episode(raised) == ("nvlink_errors", "2", severity, 10, 10, 610)
    assert raised[0].evidence["increases"] == {name: growth}


def test_memory_errors_last_until_a_reset_and_old_ones_are_not_counted():
    phases = {0: gpus(ecc_uncorrected=7), 10: gpus(ecc_uncorrected=9), 5010: gpus()}
    raised = alerts(story(phases, until=5200, step=10))
    assert episode(raised) == ("gpu_ecc", "2", "critical", 10, 10, 5000 + 120)
    assert "2 new uncorrected memory errors" in raised[0].summary


def test_a_gpu_that_is_missing_after_a_reboot_is_named_though_another_has_its_index():
    left = gpus(3, uuid="GPU-3") | REBOOTED
    raised = alerts(story({0: gpus(), 10: None, 100: left, 305: gpus() | REBOOTED}, until=500))
    assert episode(raised) == ("gpu_lost", "2", "critical", 100, 160, 420)
    assert raised[0].evidence["uuid"] == "GPU-2"


def test_a_lost_gpu_that_then_goes_missing_stays_one_alert():
    phases = {0: gpus(), 10: gpus(**UNREAD | {"state": "lost"}), 100: gpus(3, uuid="GPU-3")}
    assert told(alerts(story(phases, until=500))) == [(10, "gpu_lost", "2", "critical")]


def test_a_gpu_that_falls_off_the_bus_has_not_had_its_reset():
    phases = {0: gpus(recovery_action="reset"), 10: gpus(**UNREAD | {"state": "lost"})}
    latest = {one.rule: (one.state, "reboot" in one.action) for one in alerts(story(phases, until=300))}
    assert latest == dict.fromkeys(["gpu_needs_reset", "gpu_lost"], ("firing", True))


def test_expected_gpus_are_missed_though_they_were_never_seen():
    toml = 'expected = [{nodes = "n[1-3]", gpus = 8}, {nodes = "n2", gpus = 4}]'
    samples = [one for node in ("n1", "n2", "other") for one in story({0: gpus()}, 300, node=node)]
    raised = alerts(samples + story({0: {}}, 300, node="n3"), toml)
    assert [one.summary for one in raised] == ["n1 shows 4 of its 8 GPUs", "n3 shows 0 of its 8 GPUs"]
    assert [second for second, *_ in told(raised)] == [60, 240]


def test_a_gpu_that_stays_away_for_a_week_was_taken_out():
    hour, week = 3600, 7 * 86_400
    raised = alerts(story({0: gpus(), hour: gpus(3)}, until=week + 4 * hour, step=hour))
    assert episode(raised) == ("gpu_lost", "3", "critical", hour, 2 * hour, week + 2 * hour)


@pytest.mark.parametrize(
    ("action", "advice"),
    [
        ("system reboot", "reboot it"),
        ("action 7", "reboot it"),
        ("action 6", "PCIe bus"),
        ("action 5", "IMEX"),
    ],
)
def test_nvmls_recovery_actions_5_to_7_also_from_an_agent_that_knows_only_their_numbers(action, advice):
    [alert] = alerts(story({0: gpus(recovery_action=action)}, until=10))
    assert alert.severity == "critical" and advice in alert.action


@pytest.mark.parametrize(
    ("phases", "toml", "severities"),
    [
        ({0: gpus(3, pcie_width=8)}, "", ["info"]),  # It may be the slot.
        ({0: gpus(every={"pcie_width": 8})}, "", ["info"] * 4),
        ({0: gpus(4, pcie_width=8)}, "", ["warning"]),
        ({0: gpus(3), 10: None, 50: gpus(3, pcie_width=8) | REBOOTED}, "", ["warning"]),
        ({0: gpus(3, pcie_width=8)}, "expected = [{pcie_width = 16}]", ["warning"]),
        ({0: gpus(4, pcie_width=8)}, "expected = [{pcie_width = 8}]", []),
        ({0: gpus(4, pcie_width=8, util_pct=None, mig_instances=2, processes=1)}, "", ["warning"]),
    ],
)
def test_a_narrow_link_is_a_fault_only_if_something_shows_that_the_slot_is_wider(phases, toml, severities):
    assert [one.severity for one in alerts(story(phases, until=100), toml)] == severities


def test_a_narrow_link_stays_an_alert_while_its_node_is_drained():
    phases = {0: gpus(), 10: gpus(pcie_width=4), 100: gpus(pcie_width=4, util_pct=0)}
    assert told(alerts(story(phases, until=5000, step=10))) == [(40, "pcie_narrow", "2", "warning")]


@pytest.mark.parametrize(
    ("fabric", "severity", "hold_s"),
    [
        ("failed", "critical", 30),
        ("unhealthy route", "critical", 30),
        ("degraded bandwidth", "warning", 30),
        ("joining", "critical", 240),
        ("not started", "critical", 240),
    ],
)
def test_a_failed_nvlink_fabric_is_one_alert_for_the_node(fabric, severity, hold_s):
    phases = {0: gpus(every=JOINED), 10: gpus(every={"nvlink_fabric": fabric}), 305: gpus(every=JOINED)}
    raised = alerts(story(phases, until=500))
    assert episode(raised) == ("nvlink_fabric", None, severity, 10, 10 + hold_s, 300 + 120)
    assert raised[0].summary.endswith(f"at GPU 0, 1, 2 and 3: {fabric}")


def test_a_link_that_was_seen_to_narrow_is_still_a_fault_after_a_week():
    hour = 3600
    raised = alerts(story({0: gpus(3), hour: gpus(3, pcie_width=8)}, until=200 * hour, step=hour))
    assert raised and all(
        "reseat the card and" in one.action and "never" not in one.summary for one in raised
    )
