import json
import subprocess
import sys

from rackpulse.producers.collectors.rdma.ethtool import read_statistics
from tests.support.programs import require

READ = f"import json, {read_statistics.__module__} as m; print(json.dumps(m.read_statistics('probe0')))"


def test_a_real_drivers_statistics_are_those_that_ethtool_shows(network):
    require("ethtool")
    _, *lines = subprocess.check_output([*network.inside, "ethtool", "-S", "probe0"], text=True).splitlines()
    theirs = {name.strip(): int(count) for name, count in (line.split(":") for line in lines)}
    assert theirs["peer_ifindex"] > 0
    assert json.loads(subprocess.check_output([*network.inside, sys.executable, "-c", READ])) == theirs


def test_an_interface_without_statistics_has_none():
    assert read_statistics("lo") == {}
