import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.check_worker.survey import Surveyor
from tests.support.trees import PORT, rdma_port, write


@pytest.mark.parametrize(
    ("rate", "link_layer", "data_gbps"),
    [
        ("400 Gb/sec (4X NDR)", "InfiniBand", 400),
        ("56 Gb/sec (4X FDR)", "InfiniBand", 4 * 14.0625 * 64 / 66),
        ("40 Gb/sec (4X QDR)", "InfiniBand", 32),
        ("40 Gb/sec (4X QDR)", "Ethernet", 40),
    ],
)
def test_a_links_rate_is_what_it_carries_after_its_coding(tmp_path, rate, link_layer, data_gbps):
    write(rdma_port(tmp_path), {f"{PORT}/rate": rate, f"{PORT}/link_layer": link_layer})
    [link] = Surveyor(AgentSettings(root=tmp_path)).survey().links
    assert link.data_gbps == pytest.approx(data_gbps, rel=0.005)
