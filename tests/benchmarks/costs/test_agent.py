import pytest

from benchmarks.costs import agent, exporter, startup
from tests.support.programs import require

pytestmark = pytest.mark.slow


def test_the_agent_and_node_exporter_both_read_the_whole_tree(broker, tmp_path):
    require("cc", exporter.PROGRAM)
    costs = agent.measure(tmp_path, broker.address, seconds=3, warm_up_s=3)  # It raises if they do not.
    assert costs.exporter_version[0].isdigit()


def test_help_and_top_import_no_heavy_library(tmp_path):
    require("cc")
    assert [start.heavy_imports for start in startup.measure(tmp_path, runs=1)] == [[], []]
