import json
import random
from collections import defaultdict
from dataclasses import replace

import pytest
from msgspec import structs

from rackpulse.config.alerts import AlertThresholds, Seconds
from rackpulse.model import ALERTS_TOPIC, Event, decode_alert
from rackpulse.model.catalogue import CPU, FAMILIES, FILESYSTEM, GPU, JOB_USAGE, NIC, SOURCE
from rackpulse.model.rules import RULES
from rackpulse.processors.rules.node.engine import BUILT_IN_RULES
from rackpulse.sinks.views.columns import view_columns
from tests.support.node_rules import Processor, alerts, story, tick, told
from tests.support.programs import REPOSITORY
from tests.support.samples import ingest, query, sample

INT64_MAX = 2**63 - 1
NUMBERS = [None, None, -1, 0, 0, 1, 1, 8, 16, 100, 0x20, 0x88, 10**6, INT64_MAX, 2**64 - 1]
TEXTS = {
    "state": ["ok", "lost", "reset required", "ACTIVE", "ACTIVE", "DOWN", "up", "stalled", "failed"],
    "kind": ["rdma", "rdma", "netdev"],
    "source": ["gpu", "rdma"],
    "medium": ["ethernet", None],
    "saturated": ["", "", "symbol_errors", ",link_downed,port_rcv_errors_total,ts"],
}
ODD_TEXTS = ["a", "b", "", "\x1b[2J\n\0é'\"{}%s"]
_TIMES_S = {one.name: 0 for one in structs.fields(AlertThresholds) if one.type == Seconds}
_TIMES_S |= {"resolve_after_s": 10, "quiet_after_s": 20, "xid_quiet_s": 20}
NO_HOLDS = "[alert_thresholds]\n" + "".join(f"{name} = {time_s}\n" for name, time_s in _TIMES_S.items())


def odd_readings(chance, family, clock_us):
    def value(field):
        if family.fields[field.name] is str:
            may_be_null = field.default is None
            return chance.choice(TEXTS.get(field.name, ODD_TEXTS) + [None] * may_be_null)
        return 1 if field.required or field.name in ("port", "ifindex") else chance.choice(NUMBERS)

    rest = structs.fields(family.reading)[1:]
    made = [family.reading(clock_us, *map(value, rest)) for _ in range(chance.randint(0, 3))]
    return list({tuple(getattr(one, key) for key in family.device_keys): one for one in made}.values())


def odd_stream(seed, count, families):
    """Two nodes with any reading that the wire can carry, whose clocks jump and which reboot."""
    chance, second, boot, samples = random.Random(seed), 0, 0, []
    for number in range(count):
        second += chance.choice([5] * 40 + [0.1, -100.003, 4000])
        boot += chance.random() < 0.02
        one = tick(second, node=chance.choice("ab"), boot_id=str(boot), tick_ms=chance.choice([1, 5000]))
        for family in families:
            setattr(one, family.name, odd_readings(chance, family, number * 5_000_000))
        for later_us in range(chance.choice([0, 0, 0, 1, 3])):
            ts_us = chance.choice([one.ts_us + later_us] * 4 + [chance.randrange(10**9), 7 * 10**15])
            code = chance.choice([None, 13, 43, 45, 63, 79, 149, INT64_MAX])
            texts = [chance.choice([None, *ODD_TEXTS]) for _ in range(3)]
            one.events.append(Event(ts_us, chance.choice(["xid", "sxid"]), "Fatal", code, *texts))
        samples.append(one)
    return samples


def assert_whole_lives(raised):
    lives = defaultdict(list)
    for one in raised:
        assert one.summary.isprintable() and (one.resolved_at or one.started_at) >= one.started_at
        lives[one.id].append(one)
    for life in lives.values():
        assert [one.revision for one in life] == list(range(1, len(life) + 1))
        assert {one.state for one in life[:-1]} <= {"firing"}


@pytest.mark.parametrize(("seed", "toml"), [(1, NO_HOLDS), (2, 'expected = [{gpus = 2, ports = ["a"]}]')])
@pytest.mark.slow
def test_absurd_readings_give_the_same_alerts_wherever_the_processor_restarts(seed, toml):
    toml += '\n[alert_rules.mine]\nview = "gpu"\ncondition = "temp_c > 1"\nduration_s = 5'
    samples = odd_stream(seed, 400, [CPU, GPU, NIC, JOB_USAGE, FILESYSTEM, SOURCE])
    whole = alerts(samples, toml)
    assert_whole_lives(whole)
    assert alerts(samples, toml, cuts=sorted(random.Random(seed).sample(range(1, 400), 8))) == whole
    if toml.startswith(NO_HOLDS):
        assert {one.rule for one in whole} == {
            "mine",
            *(name for name in RULES if RULES[name].scope == "node"),
        }


def test_own_rules_on_every_column_of_every_view_survive_absurd_readings():
    toml = ""
    for family in FAMILIES:
        condition = " OR ".join(f'"{one.name}" NOTNULL' for one in view_columns(family) if one.of_row)
        toml += f"[alert_rules.any_{family.name}]\nview = '{family.name}'\ncondition = '{condition}'\n"
    raised = alerts(odd_stream(3, 40, FAMILIES), toml)
    assert {one.rule for one in raised} >= {f"any_{family.name}" for family in FAMILIES}


def test_a_counter_that_leaps_by_all_its_range_again_and_again_fits_the_checkpoint():
    def leaping(second):
        return {"nic": {"state": "ACTIVE", "link_downed": INT64_MAX * (second // 900 % 2)}}

    assert max(one.evidence["falls"] for one in alerts(story({0: leaping}, 9000, step=900))) <= INT64_MAX


def test_a_restart_after_every_sample_changes_nothing():
    up, down = ({"nic": {"state": state}} for state in ("ACTIVE", "DOWN"))
    samples = story({0: up, 30: down, 150: up}, until=270, step=30)
    raised = alerts(samples, cuts=range(1, len(samples)))
    assert told(raised) == [(90, "port_down", "mlx5_0", "critical"), (240, "port_down", "mlx5_0", "resolved")]


def test_a_sample_with_one_gpu_twice_and_an_imported_one_raise_nothing():
    failed = {"remap_failed": 1}
    assert alerts([tick(0, gpu=[failed, failed]), tick(1, gpu=failed, origin="imported")]) == []


def jumping(jump_s, phases, until):
    """The node's clock jumps at second 50."""
    samples = story(phases, until)
    for one in samples[10:]:
        one.ts_us += jump_s * 10**6
    return samples


@pytest.mark.parametrize("jump_s", [3600, -3600])
def test_a_clock_that_jumps_neither_cuts_a_hold_short_nor_makes_an_alert_stick(jump_s):
    phases = {
        0: {"gpu": {"held_back_bits": 0x20, "remap_pending": 1}},
        205: {"gpu": {"held_back_bits": 0, "remap_pending": 0}},
    }
    raised = alerts(jumping(jump_s, phases, until=400))
    assert told(raised) == [
        (0, "gpu_remap", "0", "warning"),
        (jump_s + 50 + 60, "gpu_thermal", "0", "warning"),
        (jump_s + 200 + 120, "gpu_remap", "0", "resolved"),
        (jump_s + 200 + 120, "gpu_thermal", "0", "resolved"),
    ]
    assert_whole_lives(raised)


def test_growth_seen_by_a_clock_that_was_years_ahead_still_resolves():
    ahead = tick(10**8, nic={"symbol_errors": 1}, clock_s=1001)
    after = story({0: None, 5: {"nic": {"symbol_errors": 1}}}, until=700)
    raised = alerts([tick(0, nic={"symbol_errors": 0}), ahead, *after])
    assert [one.state for one in raised] == ["firing", "resolved"]


def test_a_node_that_was_away_for_over_a_week_starts_afresh():
    processor = Processor()
    [firing] = processor.take([tick(0, gpu=[{"remap_pending": 1}, {"uuid": "GPU-b"}])])
    [closed] = processor.take(story({0: None, 700_000: {"gpu": {}}}, until=701_000, step=500))
    assert (closed.id, closed.evidence["closed"]) == (firing.id, "the node was away")


def test_messages_are_keyed_by_id_and_have_the_columns_of_the_alerts_view(store):
    messages = [one for n in (0, 1) for one in ingest(store, sample(n * 1000, gpu={"remap_failed": 1 - n}))]
    messages += ingest(store, sample(1120, gpu={"remap_failed": 0}, tick_ms=60_000))
    firing, resolved = (decode_alert(one.payload) for one in messages)
    assert {(one.topic, one.key.decode()) for one in messages} == {(ALERTS_TOPIC, firing.id)}
    assert list(json.loads(messages[0].payload)) == [name for name, *_ in query(store, "describe alerts")]
    assert query(store, "select id, state, summary from alerts") == [
        (firing.id, "resolved", resolved.summary)
    ]


def test_every_node_rule_is_declared_once_and_documented():
    implemented = {name for group in BUILT_IN_RULES for name in group.names} | {"xid", "xid_application"}
    assert implemented == {name for name, rule in RULES.items() if rule.scope == "node"}
    manual = (REPOSITORY / "docs/reference/alerts.md").read_text()
    assert [name for name in RULES if f"`{name}`" not in manual] == []


@pytest.mark.parametrize(
    ("group", "rule"),
    [
        pytest.param(group, rule, id=rule.name)
        for group in BUILT_IN_RULES
        for rule in group.rules
        if rule.name != "port_flapping"  # It cannot run alone: it needs what `port_down` remembers.
    ],
)
def test_a_rules_own_triggers_find_what_judging_every_sample_finds(group, rule):
    def raised(rule):
        return alerts(samples, NO_HOLDS, groups=[replace(group, rules=[rule])])

    always = replace(rule, columns=[*rule.columns, *rule.on_change], when=None, on_change=())
    for count in (60, 250, 1000):
        # Each reading comes twice, since a trigger that waits for a change can miss only what stays the same.
        odd = odd_stream(1, count, [group.family])
        samples = [structs.replace(one, ts_us=one.ts_us + later_us) for one in odd for later_us in (0, 1000)]
        triggered = raised(rule)
        assert triggered == raised(always)
        if rule.name in {one.rule for one in triggered}:
            return
    pytest.fail("it never fired: add a faulty value to NUMBERS, and make its hold time a threshold")
