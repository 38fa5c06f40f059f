import pytest
from msgspec.structs import replace

from rackpulse.model import Event
from rackpulse.model.events import FROM_NVML
from rackpulse.model.gpus.xid_lines import dmesg_time_us, find_xid
from rackpulse.model.timestamps import microseconds
from tests.conftest import captured
from tests.support.node_rules import alerts, episode, second_of, story, tick, told
from tests.support.samples import at

GPUS = [{"uuid": f"GPU-{n}", "device": str(n), "job_id": f"j{n}"} for n in range(4)]


def xid(second, code, gpu=2, text="pid=77, name=python"):
    event = find_xid(f"NVRM: Xid (PCI:0000:1{gpu}:00): {code}, {text}", microseconds(at(second)))
    return replace(event, device=str(gpu), uuid=f"GPU-{gpu}")


def logged(*events, until=1400):
    """Each event comes with the tick that follows it, and older ones with the first."""
    samples = story({0: {"gpu": GPUS}}, until, step=10)
    for event in events:
        next(one for one in samples if one.ts_us >= event.ts_us).events.append(event)
    return alerts(samples)


def last_of_each(raised):
    return list({one.id: one for one in raised}.values())


@pytest.mark.parametrize(
    ("codes", "rule", "severity"),
    [
        ((48, 64, 74, 79, 95, 119, 120, 140, 167, 169, 173, 175), "xid", "critical"),
        ((63, 92, 94, 9999), "xid", "warning"),
        ((121,), "xid", "info"),
        ((13, 31, 39, 68, 105), "xid_application", "info"),
    ],
)
def test_each_class_names_its_gpu_and_job_and_resolves_after_twenty_quiet_minutes(codes, rule, severity):
    for code in codes:
        raised = logged(xid(10, code))
        assert episode(raised) == (rule, "2", severity, 10, 10, 1210)
        assert raised[0].summary.startswith(f"n1 GPU 2: Xid {code}, ") and raised[0].jobs == ("j2",)


@pytest.mark.parametrize(("word", "severity"), [("Fatal", "critical"), ("Non-fatal", "warning")])
def test_a_switchs_error_is_as_grave_as_its_line_says(word, severity):
    [alert] = logged(
        find_xid(f"SXid (PCI:0000:05:00.0): 12028, {word}, Link 32", microseconds(at(0))), until=10
    )
    assert alert.severity == severity and alert.summary.startswith("n1 NVSwitch 0000:05:00: SXid 12028")


def test_the_cleanup_after_a_kill_and_other_events_raise_nothing():
    assert (
        logged(xid(5, 106), xid(10, 45), Event(microseconds(at(20)), "device_added", "mlx5_0"), until=60)
        == []
    )


def test_a_cascade_over_several_gpus_is_one_incident_that_names_its_first_cause():
    raised = logged(xid(1, 79), xid(2, 45), xid(3, 74, gpu=1), xid(12, 13, gpu=0), xid(13, 154))
    [last] = last_of_each(raised)
    assert {(one.rule, one.device, one.severity) for one in raised} == {("xid", "2", "critical")}
    assert "Xid 79, the GPU has fallen off the bus; then Xid 45, Xid 74, Xid 13 and Xid 154" in last.summary
    assert last.jobs == ("j2", "j1", "j0") and "reboot" in last.action


def test_a_storm_is_counted_and_told_again_only_after_a_quarter_of_an_hour():
    raised = logged(*(xid(1 + n / 10, 119) for n in range(1000)))
    assert [second for second, *_ in told(raised)] == [10, 10 + 15 * 60, 1310]
    assert second_of(raised[-1].resolved_at) == pytest.approx(100.9 + 1200)
    assert raised[-1].evidence["counts"] == {"Xid 119": 1000}


@pytest.mark.parametrize(
    ("events", "incidents"),
    [
        ([(1, 63, 2), (100, 64, 2)], [("xid", "2", "critical")]),
        ([(1, 48, 2), (100, 48, 1)], [("xid", "2", "critical"), ("xid", "1", "critical")]),
        ([(1, 63, 2), (5, 79, 1)], [("xid", "2", "warning"), ("xid", "1", "critical")]),
        ([(1, 63, 2), (5, 79, 1), (6, 45, 1)], [("xid", "2", "warning"), ("xid", "1", "critical")]),
        ([(1, 13, 2), (5, 79, 2)], [("xid_application", "2", "info"), ("xid", "2", "critical")]),
        ([(1, 63, 2), (100, 31, 2)], [("xid", "2", "warning"), ("xid_application", "2", "info")]),
        ([(1, 31, 0), (2, 31, 1), (3, 31, 2)], [("xid_application", "0", "info")]),
        ([(1, 13, 2), (2, 43, 2), (3, 45, 2), (100, 13, 2)], [("xid_application", "2", "info")] * 2),
    ],
)
def test_what_is_one_incident_and_what_is_two(events, incidents):
    found = last_of_each(logged(*(xid(*event) for event in events), until=120))
    found.sort(key=lambda one: one.started_at)
    assert [(one.rule, one.device, one.severity) for one in found] == incidents
    assert sum(sum(one.evidence["counts"].values()) for one in found) == len(events)


def test_an_xid_that_both_witnesses_tell_of_counts_once():
    event = xid(1, 48)
    raised = logged(replace(event, witness=FROM_NVML, pid=None), replace(xid(11, 48), position=5))
    assert (raised[-1].evidence["counts"], raised[-1].evidence["pid"]) == ({"Xid 48": 1}, 77)


def test_an_old_xid_in_the_log_is_history_and_blames_no_job():
    [alert] = logged(xid(-86_400, 79), until=60)
    assert (alert.state, second_of(alert.started_at), alert.jobs) == ("resolved", -86_400, ())


def test_an_xid_dated_years_ahead_still_resolves():
    samples = story({0: {"events": [xid(10**9, 79)]}, 10: {}}, until=1400, step=10)
    assert [state for *_, state in told(alerts(samples))] == ["critical", "resolved"]


def real_incidents(name):
    lines = captured(f"gpu/kernel-log/{name}").read_text().splitlines()
    events = [find_xid(line, dmesg_time_us(line) or 0, number) for number, line in enumerate(lines)]
    samples = [replace(tick(0), ts_us=one.ts_us, events=[one]) for one in events if one]
    return last_of_each(alerts([*samples, tick(0)]))


def test_the_real_double_bit_cascade_is_one_incident():
    [alert] = real_incidents("dmesg.0.log")
    assert (alert.rule, alert.severity, alert.device) == ("xid", "critical", "0000:19:00")
    assert (alert.evidence["code"], alert.evidence["pid"]) == (48, 1248209)
    assert alert.evidence["counts"] == {"Xid 48": 1, "Xid 63": 1, "Xid 94": 9}


def test_the_real_application_storm_is_seven_incidents_and_none_of_the_hardware():
    incidents = real_incidents("dmesg.decode.iso.log.0")
    assert [(one.rule, one.severity) for one in incidents] == [("xid_application", "info")] * 7
    assert sum(one.evidence["counts"]["Xid 13"] for one in incidents) == 629


def test_a_harmless_xid_is_not_named_as_the_cause_of_a_grave_one_nor_of_an_applications():
    hardware, application = last_of_each(logged(xid(10, 121), xid(15, 13), xid(100, 79), until=200))
    assert hardware.summary == "n1 GPU 2: Xid 79, the GPU has fallen off the bus; also Xid 121"
    assert (hardware.severity, application.rule) == ("critical", "xid_application")


def test_a_demanded_reboot_is_the_advice_for_the_xid_before_it():
    demand = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)"
    [alert] = last_of_each(logged(xid(10, 119), xid(11, 154, text=demand), until=60))
    assert alert.summary.startswith("n1 GPU 2: Xid 119") and "reboot" in alert.action


def with_xids(phases, *events, until):
    samples = story(phases, until, step=10)
    for event in events:
        next(one for one in samples if one.ts_us >= event.ts_us).events.append(event)
    return alerts(samples)


def gpus(**odd):
    return {"gpu": [gpu | {"ecc_uncorrected": 0} | (odd if gpu["device"] == "2" else {}) for gpu in GPUS]}


def test_all_alerts_of_a_faulty_gpu_give_its_strongest_remedy_and_another_gpu_keeps_its_own():
    phases = {0: gpus(), 20: gpus(remap_pending=1), 30: gpus(remap_pending=1, ecc_uncorrected=1)}
    raised = last_of_each(with_xids(phases, xid(10, 92), xid(100, 92, gpu=0), until=200))
    advice = {(one.device, one.rule): one.action for one in raised}
    assert "Nothing now" in advice.pop(("0", "xid"))
    assert advice.keys() == {("2", "xid"), ("2", "gpu_remap"), ("2", "gpu_ecc")}
    [action] = set(advice.values())
    assert action.startswith("Drain the node and reset the GPU")


def test_under_mig_xid_63_stands_for_a_pending_remap_until_the_gpu_may_have_been_reset():
    mig = gpus(mig_instances=7)
    raised = with_xids({0: mig, 3000: None, 3100: mig}, xid(10, 63), until=3300)
    remaps = [one for one in raised if one.rule == "gpu_remap"]
    assert episode(remaps) == ("gpu_remap", "2", "warning", 20, 20, 3100 + 120)
    assert "by Xid 63; MIG hides" in remaps[0].summary


def test_under_mig_xid_64_stands_for_a_failed_remap_which_no_reset_mends():
    mig = gpus(mig_instances=7)
    raised = with_xids({0: mig, 100: None, 200: mig}, xid(10, 64), xid(20, 63), until=2000)
    [alert] = [one for one in raised if one.rule == "gpu_remap"]
    assert (alert.severity, alert.state) == ("critical", "firing") and "replaced" in alert.action


def test_borrowed_advice_goes_back_once_the_gpu_has_had_its_reset():
    phases = {
        0: gpus(recovery_action="none"),
        60: gpus(recovery_action="reset"),
        180: gpus(recovery_action="none"),
    }
    raised = with_xids(phases, *(xid(second, 121) for second in (10, 600, 1200)), until=1300)
    actions = [one.action for one in raised if one.rule == "xid"]
    assert ["reset" in action for action in actions[:3]] == [False, True, False] and "reset" not in actions[
        -1
    ]


def test_one_gpus_remedy_does_not_pass_to_another():
    lost = {"gpu": [gpu | {"state": "lost"} if gpu["device"] in "12" else gpu for gpu in GPUS]}
    raised = with_xids({0: gpus(remap_failed=1), 100: lost}, xid(100, 79, gpu=1), until=200)
    advice = {one.rule: one.action for one in raised}
    assert "replaced" in advice["gpu_remap"] and "reboot" in advice["gpu_lost"] and "reboot" in advice["xid"]


def test_an_xid_with_a_stronger_remedy_gives_the_advice_and_on_another_gpu_is_its_own_incident():
    raised = last_of_each(
        logged(xid(10, 92), xid(11, 176), xid(100, 48, gpu=0), xid(110, 79, gpu=1), until=200)
    )
    assert [(one.device, one.action.split(";")[0]) for one in raised] == [
        ("2", "Drain the node, then reseat the card and its riser."),
        ("0", "Drain the node and reset the GPU"),
        ("1", "Drain the node and reboot it"),
    ]
