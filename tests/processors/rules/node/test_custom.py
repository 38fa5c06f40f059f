import json

import pytest

from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.system.errors import RackpulseError
from tests.support.node_rules import Processor, alerts, episode, settings_from, story, told


def rule(condition, view="gpu", name="mine", **more):
    fields = {"view": view, "condition": condition} | more
    return f"[alert_rules.{name}]\n" + "".join(f"{key} = {json.dumps(one)}\n" for key, one in fields.items())


def gpus(**odd):
    return {"gpu": [{"temp_c": 50}, {"uuid": "GPU-b", "device": "1", "job_id": "7", "temp_c": 50} | odd]}


def test_a_rule_names_the_device_once_it_has_held_and_shows_the_readings():
    toml = rule(
        "temp_c > 80 AND power_w < 100", duration_s=30, severity="critical", summary="hot", action="Look."
    )
    hot = gpus(temp_c=85, power_mw=70_500)
    raised = alerts(story({0: hot, 30: gpus(), 50: hot, 105: gpus()}, until=300), toml)
    assert episode(raised) == ("mine", "1", "critical", 50, 80, 220)
    assert raised[0].summary == "n1 GPU 1: hot (temp_c = 85, power_w = 70.5)"
    assert (raised[0].action, raised[0].job_id) == ("Look.", "7")


@pytest.mark.parametrize(
    ("view", "condition", "device"),
    [
        ("cpu", "busy_cores BETWEEN 1.9 AND 2.1", None),
        ("cpu", "true", None),
        ("gpu", "gpu.held_back LIKE '%power cap%' -- a comment", "0"),
        ("gpu", """"TEMP_C" IS NULL AND node = 'n1' AND hour(ts) = 12""", "0"),
        ("nic", "list_contains(saturated, 'port_xmit_wait') AND tx_mbps = 8", "mlx5_0"),
        ("filesystem", "free_bytes < 1e9", "/tmp"),
        ("source", "state = 'denied'", "perf"),
        ("job_usage", "oom_kills_total = 3", "7"),
    ],
)
def test_a_condition_sees_the_views_columns(view, condition, device):
    def readings(second):
        return {
            "cpu": {"busy_us": 2 * 10**6 * second},
            "nic": {"saturated": "port_xmit_wait", "tx_bytes": 10**6 * second},
        }

    others = {"gpu": {"held_back_bits": 4}, "sources": {"perf": "denied"}, "jobs": {"7": 3}}
    samples = story({0: readings}, 10, disks=[{"mount": "/tmp", "free_bytes": 5}], **others)
    assert [(one.rule, one.device) for one in alerts(samples, rule(condition, view))] == [("mine", device)]


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (rule("temp_c >"), "syntax error"),
        (rule("temp > 80"), "temp_c"),
        (rule("temp_c_max > 80"), "temp_c_max"),
        (rule("temp_c"), "neither true nor false"),
        (rule("max(temp_c) > 80"), "condition"),
        (rule("lag(temp_c) OVER () > 80"), "one row only"),
        (rule("temp_c > (SELECT 80)"), "one row only"),
        (rule("COLUMNS('temp') > 80"), "one row only"),
        (rule("temp_c > $1"), "one row only"),
        (rule("unnest([true, false])"), "condition"),
        (rule("random() < 0.5"), "condition"),
        (rule("hour(ts AT TIME ZONE 'Europe/Pariss') < 6"), "Pariss"),
        (rule("true; SELECT 1"), "condition"),
        (rule("true, false"), "condition"),
        (rule("temp_c > 80 FROM gpu WHERE false"), "condition"),
        (rule("temp_c > 80 LIMIT 0"), "condition"),
        (rule("-- nothing"), "condition"),
        (rule("(" * 1990 + "true" + ")" * 1989), "condition"),
        (rule(""), "condition"),
        (rule("true", view="gpus"), "its view must be one of"),
        (rule("true", duration_s=-1), "duration_s"),
        (rule("true", severity="fatal"), "severity"),
        (rule("true", duration=60), "unknown field"),
    ],
    ids=lambda value: value.partition("condition = ")[2][:30],
)
def test_a_bad_rule_is_refused_by_name_in_one_line(toml, words):
    with pytest.raises(
        RackpulseError, match=rf"\A.*'mine'.*{words}.*\Z|\Athe {words} of the rule 'mine'.*\Z"
    ):
        NodeRules(settings_from(toml))


@pytest.mark.parametrize("name", ["gpu_lost", "2hot"])
def test_a_taken_or_odd_name_is_refused(name):
    with pytest.raises(RackpulseError, match=f"rule '{name}'"):
        settings_from(rule("true", name=name))


@pytest.mark.parametrize(
    "condition",
    [
        "state::INT > 0",
        "processes * processes > 0",
        "ln(temp_c) > 0",
        "temp_c / (temp_c + 5) NOT BETWEEN -1 AND 0",
        "regexp_matches('5', state)",
    ],
)
def test_a_row_that_the_condition_fails_on_is_passed_over(condition):
    good = {"uuid": "GPU-b", "device": "1", "state": "5", "processes": 2, "temp_c": 50}
    samples = story({0: {"gpu": [{"state": "(", "processes": 2**62, "temp_c": -5}, good]}}, 10)
    assert told(alerts(samples, rule(condition))) == [(0, "mine", "1", "warning")]


@pytest.mark.contains_errors
@pytest.mark.parametrize(
    ("condition", "cause"),
    [
        ("hour(timezone(state, ts)) > 0", "Unknown TimeZone"),
        # Some 10^12 steps in one call, which DuckDB cannot interrupt.
        ("levenshtein(repeat(state, 200000), repeat(uuid, 200000)) > 0", "past its time budget of 1 s"),
    ],
)
def test_a_rule_that_fails_or_is_slow_is_reported_and_stops_no_other_rule(caplog, condition, cause):
    samples = story({0: gpus(state="Nowhere", remap_failed=1, temp_c=85)}, 10)
    raised = alerts(samples, rule(condition) + rule("temp_c > 80", name="hot"))
    assert [one.rule for one in raised] == ["gpu_remap", "hot"]
    assert "Could not run the rule mine on gpu" in caplog.text and cause in caplog.text


def test_null_neither_restarts_the_duration_nor_resolves_until_it_has_lasted_ten_minutes():
    hot, unread = gpus(temp_c=85), gpus(temp_c=None)
    raised = alerts(
        story({0: hot, 10: unread, 15: hot, 105: unread}, 800), rule("temp_c > 80", duration_s=60)
    )
    assert episode(raised) == ("mine", "1", "warning", 0, 60, 100 + 605)
    assert raised[1].evidence["closed"] == "it is no longer reported"


def test_a_view_that_is_seldom_read_does_not_make_its_alert_flap():
    phases = {0: lambda second: {"sources": {} if second % 900 else {"perf": "denied"}}}
    samples = story(phases, until=2000, step=20, slow_tick_ms=900_000)
    assert told(alerts(samples, rule("state = 'denied'", "source"))) == [(0, "mine", "perf", "warning")]


def test_removing_a_rule_closes_its_alert():
    processor, samples = Processor(), story({0: gpus(temp_c=85)}, 20)
    [firing] = processor.take(samples[:2], settings_from(rule("temp_c > 80")))
    [closed] = processor.take(samples[2:])
    assert (closed.id, closed.evidence["closed"]) == (firing.id, "its rule was removed")
