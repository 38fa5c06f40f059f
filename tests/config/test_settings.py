import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.config.settings import Settings
from tests.support.programs import REPOSITORY


@pytest.mark.parametrize(("interval", "slow_tick_ms"), [(1, 10_000), (3, 12_000), (60, 60_000)])
def test_the_slow_interval_is_whole_ticks(interval, slow_tick_ms):
    assert AgentSettings(interval=interval).slow_tick_ms == slow_tick_ms


def test_every_setting_is_in_the_manual():
    manual = (REPOSITORY / "docs/reference/commands.md").read_text()
    first_cells = "".join(line.split("|")[1] for line in manual.splitlines() if line.startswith("|"))
    assert [name for name in Settings.declared() if f"`{name}`" not in first_cells] == []
