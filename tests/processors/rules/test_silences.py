import pytest

from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.responses import Responses
from rackpulse.system.errors import RackpulseError
from tests.support.node_rules import Processor, alerts, settings_from, story, told
from tests.support.samples import at

FAULT = {0: {"gpu": {"remap_failed": 1}}, 105: {"gpu": {"remap_failed": 0}}}


def silence(fields):
    return f"silences = [{{{fields}}}]"


@pytest.mark.parametrize(
    ("fields", "rule", "nodes", "is_covered"),
    [
        ('nodes = "n[1-3]"', "xid", ["n3"], True),
        ('nodes = "n[1-3]"', "xid", ["n30"], False),
        ('nodes = "a*, n?"', "xid", ["n1"], True),
        ('nodes = "n[1-3]"', "job_hang", ["n1", "n2"], True),
        ('nodes = "n[1-3]"', "job_hang", ["n1", "n4"], False),
        ('nodes = "n[1-3]"', "job_hang", [], False),
        ('rules = ["job_*"]', "job_hang", [], True),
        ('rules = ["xid"]', "xid_application", ["n1"], False),
        ('nodes = "n2", rules = ["xid"]', "xid", ["n1"], False),
        ("since = 2026-03-01T13:00:00+01:00, until = 2026-03-01T12:00:01Z", "xid", ["n1"], True),
        ("until = 2026-03-01T12:00:00Z", "xid", ["n1"], False),
        ('nodes = "n1", since = 2026-03-01T12:00:01Z', "xid", ["n1"], False),
    ],
)
def test_what_a_silence_covers_at_noon(fields, rule, nodes, is_covered):
    assert (
        bool(Responses(settings_from(silence(fields)).silences).silence_of(rule, nodes, at(0))) == is_covered
    )


@pytest.mark.parametrize(
    ("toml", "words"),
    [
        (silence('reason = "all"'), "silence 1 .* everything for ever"),
        (silence('rules = ["gpu_lots"]'), "silence 1 .* 'gpu_lots'"),
        (silence('nodes = "n[1-"'), "silence 1 .* no hostlist"),
        (silence("until = 2026-03-01T12:00:00"), "silence 1 .* timezone"),
        (silence("since = 2026-03-02T00:00:00Z, until = 2026-03-01T00:00:00Z"), "silence 1 .* ends before"),
        ('expected = [{nodes = "n[1-", gpus = 8}]', "entry 1 .* no hostlist"),
        ("expected = [{gpus = 8}, {rate_gbps = 400}]", "entry 2 .* needs the ports"),
        ("alert_thresholds.thermal_s = nan", "thermal_s"),
        ("alert_thresholds.termal_s = 5", "termal_s"),
    ],
)
def test_a_bad_silence_expectation_or_threshold_is_refused_at_the_start(toml, words):
    with pytest.raises(RackpulseError, match=words):
        NodeRules(settings_from(toml))


@pytest.mark.parametrize("fields", ['nodes = "n1"', f"until = {at(220).isoformat()}"])
def test_an_alert_that_is_silenced_until_it_ends_is_only_stored(fields):
    processor = Processor()
    assert processor.take(story(FAULT, 300), settings_from(silence(fields))) == []
    assert [(row["state"], row["silenced"]) for row in processor.stored] == [
        ("firing", True),
        ("resolved", True),
    ]


def test_an_alert_that_outlasts_its_silence_is_published_then():
    raised = alerts(story(FAULT, 300), silence(f"until = {at(50).isoformat()}"))
    assert told(raised) == [(50, "gpu_remap", "0", "critical"), (220, "gpu_remap", "0", "resolved")]


def test_those_who_heard_an_alert_hear_that_it_is_silenced_and_resolved():
    raised = alerts(story(FAULT, 300), silence(f'nodes = "n1", since = {at(50).isoformat()}'))
    assert [(one.state, one.silenced) for one in raised] == [
        ("firing", False),
        ("firing", True),
        ("resolved", True),
    ]
