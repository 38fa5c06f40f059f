import pytest

from rackpulse.cli.commands.services import up
from rackpulse.config.agent import AgentSettings
from rackpulse.config.kafka import KafkaSettings
from rackpulse.config.loading import load_section
from rackpulse.config.settings import Settings
from tests.support.programs import REPOSITORY


@pytest.mark.parametrize(("interval", "slow_tick_ms"), [(1, 10_000), (3, 12_000), (60, 60_000)])
def test_the_slow_interval_is_whole_ticks(interval, slow_tick_ms):
    assert AgentSettings(interval=interval).slow_tick_ms == slow_tick_ms


def test_every_setting_is_in_the_manual():
    manual = (REPOSITORY / "docs/reference/commands.md").read_text()
    first_cells = "".join(line.split("|")[1] for line in manual.splitlines() if line.startswith("|"))
    assert [name for name in Settings.declared() if f"`{name}`" not in first_cells] == []


def test_flat_keys_land_in_their_sections():
    settings = Settings.from_keys(kafka="a:1", kafka_tls=True, check_port=7, oidc_client_id="pulse", port=9)
    assert settings.kafka == KafkaSettings(brokers="a:1", tls=True)
    assert (settings.check.port, settings.dashboard.port) == (7, 9)
    assert settings.dashboard.login.oidc.client_id == "pulse"
    assert settings.with_keys(kafka=None).kafka == KafkaSettings(tls=True)
    with pytest.raises(TypeError, match="no key 'port'"):
        KafkaSettings.from_keys(port=9)


def test_a_child_can_be_given_one_section(monkeypatch):
    section = AgentSettings(node="n1", interval=0.25, exclude_devices=("gpu3",))
    for name, value in section.as_environment().items():
        monkeypatch.setenv(name, value)
    assert load_section(AgentSettings) == section


@pytest.mark.parametrize(
    ("flag", "text"),
    [
        ("--interval", "Time between samples.  [default: 1]"),
        ("--port", "The dashboard's port.  [default: 8501]"),
        ("--node", "This node's name.  [default: the short host name]"),
        ("--spool", "The queue of samples, on this node's own disk."),
    ],
)
def test_a_flag_shows_the_default_of_its_setting(flag, text):
    assert [option.help for option in up.params if flag in option.opts] == [text]
