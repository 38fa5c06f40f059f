"""The files in deploy/, as systemd and the real command read them."""

import json
import re
import shlex
import shutil
import subprocess

import pytest

from rackpulse.cli.main import rackpulse
from rackpulse.config.loading import load_settings
from rackpulse.sinks.tables.maintenance.retention_record import DEFAULT_DAYS
from tests.support.programs import RACKPULSE, REPOSITORY, require

DEPLOY = REPOSITORY / "deploy"
COMMANDS = {
    "rackpulse-agent": "agent",
    "rackpulse-dashboard": "dashboard",
    "rackpulse-notify": "notify",
    "rackpulse-processor": "process",
    "rackpulse-status": "status",
}
AGENT = "rackpulse-agent"
CAPABILITIES = ("kernel-log", "counters", "read-files", "jobs")
LAST_RESORT = "counters-sys-admin"


def values(path, key):
    return re.findall(rf"^{key}=(.*)", path.read_text(), re.MULTILINE)


def unit_file(name):
    return DEPLOY / "systemd" / f"{name}.service"


@pytest.fixture
def units(tmp_path):
    """A copy whose program exists."""
    require("systemd-analyze")
    folder = shutil.copytree(DEPLOY / "systemd", tmp_path / "units")
    for path in folder.glob("*.service"):
        path.write_text(path.read_text().replace("/opt/rackpulse/bin/rackpulse", RACKPULSE))
    return folder


def add(units, unit, *drop_ins):
    (units / f"{unit}.service.d").mkdir()
    for name in drop_ins:
        shutil.copy(DEPLOY / "optional" / f"{name}.conf", units / f"{unit}.service.d")


def analyze(*arguments):
    return subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True, timeout=60)


def complaints(units):
    """A misspelt key is only a warning, and leaves the status at 0."""
    result = analyze("verify", *units.glob("*.service"))
    return result.stdout + result.stderr or result.returncode


def protections(units, unit):
    """Those that systemd finds in force."""
    result = analyze("security", "--offline=true", "--json=short", units / f"{unit}.service")
    return {row["name"] for row in json.loads(result.stdout) if row["set"]}


def test_the_units_pass_with_and_without_the_drop_ins(units):
    assert not complaints(units)
    add(units, AGENT, *CAPABILITIES, LAST_RESORT, "kafka-login")
    add(units, "rackpulse-dashboard", "dashboard-login", "dashboard-actions", "bucket")
    assert {path.name for path in units.glob("*/*.conf")} > {path.name for path in DEPLOY.glob("optional/*")}
    assert not complaints(units)


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("rackpulse-agent.service", RACKPULSE, "/absent/rackpulse"),
        ("rackpulse-.service.d/10-common.conf", "NoNewPrivileges", "NoNewPrivilege"),
    ],
    ids=["no program", "misspelt key"],
)
def test_a_broken_unit_does_not(units, file, right, wrong):
    (units / file).write_text((units / file).read_text().replace(right, wrong))
    assert wrong in complaints(units)


@pytest.mark.parametrize("unit", COMMANDS)
def test_exposure_stays_under_what_the_readme_states(units, unit):
    add(units, AGENT, *CAPABILITIES)
    [most] = re.findall(rf"^\| `{unit}` .* (\d\.\d) \|$", (DEPLOY / "README.md").read_text(), re.MULTILINE)
    report = analyze("security", "--offline=true", units / f"{unit}.service").stdout
    assert float(re.search(r"Overall exposure level for \S+ (\d+\.\d)", report)[1]) <= float(most)


def test_nothing_hides_the_host_from_the_agent(units):
    blinding = {
        "ProtectSystem",
        "ProtectHome",
        "PrivateTmp",
        "PrivateDevices",
        "ProtectClock",
        "ProtectKernelLogs",
        "ProtectProc",
    }
    blinding = {f"{name}=" for name in blinding}
    assert blinding <= protections(units, "rackpulse-processor")
    assert not blinding & protections(units, AGENT)


def test_each_capability_that_doctor_asks_for_has_a_drop_in():
    source = "".join(path.read_text() for path in (REPOSITORY / "producers").rglob("*.py"))
    given = set()
    for name in (*CAPABILITIES, LAST_RESORT):
        path = DEPLOY / "optional" / f"{name}.conf"
        [ambient] = values(path, "AmbientCapabilities")
        assert values(path, "CapabilityBoundingSet") == [ambient]
        given.update(ambient.split())
    assert given == set(re.findall(r"\bCAP_[A-Z_]+", source))


@pytest.mark.parametrize("unit", COMMANDS)
def test_the_command_takes_the_flags(unit):
    [line] = values(unit_file(unit), "ExecStart")
    _, command, *flags = shlex.split(line)
    assert command == COMMANDS[unit]
    context = rackpulse.commands[command].make_context(command, flags)
    assert str(context.params["config"]) == "/etc/rackpulse/rackpulse.toml"


def test_the_example_settings_name_the_folders_that_the_units_may_write():
    settings = load_settings(config=DEPLOY / "rackpulse.toml")
    [folders] = values(unit_file("rackpulse-processor"), "StateDirectory")
    assert [f"/var/lib/{name}" for name in folders.split()] == [str(settings.data), str(settings.spool)]
    assert [f"/var/lib/{name}" for name in values(unit_file(AGENT), "StateDirectory")] == [
        str(settings.spool)
    ]


def test_the_dashboard_may_write_where_it_keeps_its_sessions():
    unit = unit_file("rackpulse-dashboard")
    [folder] = values(unit, "StateDirectory")
    assert values(unit, "Environment") == [f"XDG_STATE_HOME=/var/lib/{folder}"]


def test_the_examples_in_comments_are_settings_too(tmp_path):
    text = re.sub(r"^#(?=\S)", "", (DEPLOY / "rackpulse.toml").read_text(), flags=re.MULTILINE)
    (tmp_path / "all.toml").write_text(text)
    settings = load_settings(config=tmp_path / "all.toml")
    assert list(settings.receivers) == ["oncall"]
    assert {tier: getattr(settings.retention, tier) for tier in DEFAULT_DAYS} == DEFAULT_DAYS


@pytest.mark.parametrize(
    ("name", "setting"), [("kafka-login", "kafka_password_file"), ("dashboard-login", "login_token_file")]
)
def test_a_login_is_read_from_its_credential(name, setting):
    path = DEPLOY / "optional" / f"{name}.conf"
    settings = load_settings(environment=dict(one.split("=") for one in values(path, "Environment")))
    [credential] = values(path, "LoadCredential")
    assert str(settings.by_key()[setting]) == f"/run/credentials/%n/{credential.partition(':')[0]}"


def test_sysusers_makes_the_units_users(tmp_path):
    require("systemd-sysusers")
    (tmp_path / "etc").mkdir()
    command = ["systemd-sysusers", "--dry-run", f"--root={tmp_path}", DEPLOY / "sysusers.conf"]
    told = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    users = {user for unit in COMMANDS for user in values(unit_file(unit), "User")}
    assert set(re.findall(r"Creating user '([\w-]+)'", told)) == users
