import re

import pytest

from rackpulse.model import decode_sample, encode
from rackpulse.model.messages import check_messages
from rackpulse.simulator.checks import MAX_NODES, past_checks
from rackpulse.simulator.cluster import DemoCluster

NODE, PAIR = ("check_slow_node", "sim001"), ("check_slow_pair", None)
BOOT_US = 10**15


@pytest.mark.parametrize(
    ("node_count", "named"), [(1, []), (2, []), (3, [NODE]), (5, [NODE, PAIR]), (40, [NODE, PAIR])]
)
def test_only_the_last_check_finds_anything(node_count, named):
    *healthy, last = past_checks(DemoCluster(node_count, 1, BOOT_US, BOOT_US), 1, BOOT_US)
    assert not any(check.findings for check in healthy)
    assert [(one.rule, one.node) for one in last.findings] == named
    assert len(last.outline.nodes) == min(node_count, MAX_NODES)
    assert re.fullmatch("[0-9a-f]{12}", last.id)
    assert {decode_sample(encode(one)).origin for one in check_messages(last)} == {"simulated"}
