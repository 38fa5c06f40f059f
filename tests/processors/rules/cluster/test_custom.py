import pytest

from rackpulse.model import LogLine
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.responses import Responses
from rackpulse.system.errors import RackpulseError
from tests.support.jobs import epoch_us
from tests.support.node_rules import settings_from
from tests.support.samples import sample

WARM = 'alert_rules.warm = {view = "gpu", condition = "avg(temp_c) > 80", window_s = 60}'
LUSTRE = """alert_rules.lustre = {view = "logs", condition = "line LIKE '%LustreError%'"}"""


def told(site, toml, second, *samples):
    site.leader.adopt(settings_from(toml), Responses())
    site.send(*samples)
    return [one for one in site.round(second) if one.rule in ("warm", "lustre")]


def temperatures(node, seconds, temp_c, ahead_s=0):
    return [
        sample(second + ahead_s, node, gpu={"temp_c": temp_c(second)}, spool_id="", clock_s=1000 + second)
        for second in seconds
    ]


@pytest.mark.parametrize("ahead_s", [0, -7200], ids=["right clock", "wrong clock"])
def test_a_mean_needs_a_full_window_and_overlooks_a_spike(site, ahead_s):
    def both(seconds):
        hot = temperatures("n1", seconds, lambda second: 80 + 10 * (second % 2), ahead_s)
        return [*hot, *temperatures("n2", seconds, lambda second: 100 if second > 65 else 60)]

    assert told(site, WARM, 20, *both(range(20))) == []
    [alert] = told(site, WARM, 70, *both(range(20, 70)))
    assert (alert.node, alert.device, alert.state) == ("n1", "0", "firing")
    assert "avg(temp_c) = 85" in alert.summary


def test_a_log_line_fires_for_its_node_until_the_log_is_quiet(site):
    def logged(second, node, *lines):
        return sample(
            second, node, spool_id="", logs=[LogLine(epoch_us(second), "kernel", line) for line in lines]
        )

    toml = f"alert_thresholds.quiet_after_s = 60\n{LUSTRE}"
    bad = logged(0, "n1", "LustreError: 11-0: timed out", "usb 1-1: new device")
    [alert] = told(site, toml, 1, bad, logged(0, "n2", "Lustre: mounted"))
    assert alert.node == "n1" and "LustreError: 11-0: timed out" in alert.summary
    assert told(site, toml, 31, logged(30, "n1"), logged(30, "n2")) == []
    [ended] = told(site, toml, 71, logged(70, "n1"), logged(70, "n2"))
    assert (ended.id, ended.state) == (alert.id, "resolved")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ('view = "gpu", condition = "temp_c > 80", window_s = 60', "need each other"),
        ('view = "gpu", condition = "avg(tmep_c) > 80", window_s = 60', "tmep_c"),
        ('view = "gpu", condition = "avg(temp_c)", window_s = 60', "neither true nor false"),
        ("""view = "logs", condition = "line IN (FROM read_text('/etc/hostname'))" """, "warm"),
    ],
)
def test_a_bad_rule_is_refused_at_the_start(fields, words):
    with pytest.raises(RackpulseError, match=words):
        ClusterRules(settings_from(f"alert_rules.warm = {{{fields}}}"))
