import pytest

from rackpulse.config.settings import Settings
from rackpulse.model import Inventory, Sample
from rackpulse.producers.runtime.spool_gate import SpoolGate
from rackpulse.stream.spool.queue import Spool
from rackpulse.stream.spool.stream import open_local_stream


def sample(**fields):
    return Sample(node="n", ts_us=0, tick_ms=1000, boot_id="", **fields)


@pytest.fixture
def folder(tmp_path):
    with Spool(tmp_path / "spool", "writer") as spool:
        yield spool.folder


@pytest.mark.parametrize("keys", [{}, {"metrics": "9400", "kafka": "127.0.0.1:9092"}])
def test_without_metrics_or_with_a_broker_all_is_spooled(folder, keys):
    assert SpoolGate(Settings.from_keys(**keys), folder).admit(sample()) == [sample()]


async def test_spooling_starts_with_the_first_processor_and_outlasts_it(folder):
    gate, first = SpoolGate(Settings.from_keys(metrics="9400"), folder), sample(inventory=Inventory())
    assert gate.admit(first) == gate.admit(sample()) == []
    async with open_local_stream(folder):
        assert gate.admit(sample()) == [first]
    assert gate.admit(sample()) == [sample()]


async def test_only_a_named_spool_waits_for_a_processor_that_it_has_had(folder):
    named, default = Settings.from_keys(metrics="9400", spool=folder), Settings.from_keys(metrics="9400")
    assert SpoolGate(named, folder).admit(sample()) == []
    async with open_local_stream(folder):
        pass
    assert SpoolGate(named, folder).admit(sample()) == [sample()]
    assert SpoolGate(default, folder).admit(sample()) == []
