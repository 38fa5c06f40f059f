"""No command uses a spool that another user could have put in its way."""

import os
import random
import shutil
from pathlib import Path

import pytest

from rackpulse.config.settings import Settings
from rackpulse.processors.status.spools import find_spool
from rackpulse.stream.spool.folders import find_spool_of_agent, spool_of_agent, spool_of_up
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from tests.importers.logs import log_of
from tests.support.accounts import Account, require_root
from tests.support.programs import run

pytestmark = pytest.mark.slow

OTHER_UID = 61_200
RECEIVERS = {"RACKPULSE_RECEIVERS": '{"a": {"kind": "webhook", "url": "http://127.0.0.1:1"}}'}
WRITERS = ["agent --duration=0", "process --duration=0"]
SEARCHERS = ["status", "notify --duration=0", "pause", "resume"]


@pytest.fixture
def tmp(tmp_path):
    """Anyone may create names in it."""
    require_root()
    (tmp_path / "tmp").mkdir()
    (tmp_path / "tmp").chmod(0o1777)
    return tmp_path / "tmp"


@pytest.fixture
def user():
    require_root()
    uid = random.SystemRandom().randrange(10**6, 10**9)
    yield Account(uid, uid)
    folder = default_folder(Account(uid, uid))
    folder.unlink() if folder.is_symlink() else shutil.rmtree(folder, ignore_errors=True)


def default_folder(user):
    return Path(f"/var/tmp/rackpulse-{user.uid}")


def run_as(user, command, tmp):
    variables = RECEIVERS | {"RACKPULSE_DATA": str(tmp / "store"), "RACKPULSE_NODE": "a/b"}
    return user.rackpulse(*command.split(), env=os.environ | variables)


def names_in(folder):
    return sorted(folder.rglob("*"))


@pytest.mark.parametrize("command", WRITERS + SEARCHERS)
def test_a_default_spool_of_another_user_is_left_alone(user, tmp, command):
    folder = default_folder(user)
    with Spool(folder / "spool-a%2Fb", "writer"):
        for path in [folder, *folder.rglob("*")]:
            os.chown(path, OTHER_UID, OTHER_UID)
            path.chmod(0o777)
        before = names_in(folder)
        result = run_as(user, command, tmp)
        assert names_in(folder) == before
    told = "Error:" if command in WRITERS else "Ignoring the default spool:"
    assert f"{told} {folder} belongs to another user (uid {OTHER_UID})" in result.stderr
    assert "an agent runs" not in result.stdout


@pytest.mark.parametrize("link", ["", "spool-a%2Fb"])
def test_a_default_spool_that_is_a_link_is_refused_even_if_it_is_ours(user, tmp, link):
    path = default_folder(user) / link
    path.parent.mkdir(exist_ok=True)
    path.symlink_to(tmp)
    for one in (default_folder(user), path):
        os.lchown(one, user.uid, user.gid)
    result = run_as(user, "agent --duration=0", tmp)
    assert result.returncode == 1 and f"{path} is a symbolic link" in result.stderr and not names_in(tmp)


def test_a_search_does_not_create_the_default_spool_and_finds_the_agents(user, tmp):
    assert run_as(user, "resume", tmp).returncode == 0 and not default_folder(user).exists()
    assert run_as(user, "agent --duration=0", tmp).returncode == 0
    told = " ".join(run_as(user, "status", tmp).stdout.split())
    assert f"no agent runs on {default_folder(user)}/spool-a%2Fb" in told


@pytest.mark.parametrize("command", ["status", "pause"])
def test_a_named_spool_of_another_user_is_refused_by_read_only_commands(tmp, command):
    with Spool(tmp / "spool", "writer"):
        os.chown(tmp / "spool", OTHER_UID, OTHER_UID)
        result = run(command, "--spool", tmp / "spool")
    assert result.returncode == 1 and "belongs to another user" in " ".join(
        (result.stdout + result.stderr).split()
    )
    assert not (tmp / "spool/gpu.paused").exists()


@pytest.mark.parametrize(
    ("planted", "spool"),
    [("a", "tmp/a"), ("a", "tmp/a/b/spool"), ("a", "link/a"), ("rackpulse.samples.sqlite-wal", "tmp")],
)
@pytest.mark.parametrize("kind", ["belongs to another user", "is a symbolic link"])
@pytest.mark.parametrize("choose", [spool_of_agent, spool_of_up, find_spool_of_agent])
def test_whatever_was_planted_on_the_way_to_a_named_spool_is_refused(
    tmp, tmp_path, planted, spool, kind, choose
):
    (tmp_path / "link").symlink_to(tmp)
    (tmp_path / "target").mkdir()
    if "link" in kind:
        (tmp / planted).symlink_to(tmp_path / "target")
    else:
        (tmp / planted).mkdir()
        os.chown(tmp / planted, OTHER_UID, OTHER_UID)
    before = names_in(tmp_path)
    with pytest.raises(RackpulseError, match=f"/{planted} {kind}"):
        Spool(choose(Settings(data=tmp / "store", spool=tmp_path / spool)), "writer")
    assert names_in(tmp_path) == before


def test_a_folder_that_root_made_there_is_used_and_so_is_a_link_elsewhere(user, tmp, tmp_path):
    (tmp / "made").mkdir()
    os.chown(tmp / "made", 0, user.gid)
    (tmp / "made").chmod(0o770)
    (tmp_path / "link").symlink_to(tmp / "made")
    result = user.rackpulse("agent", "--duration=0", "--spool", tmp_path / "link")
    assert result.returncode == 0 and (tmp / "made/rackpulse.samples.sqlite").exists()


@pytest.mark.parametrize("way", ["team", "link"])
def test_the_spools_in_a_store_are_used_wherever_that_is(tmp, tmp_path, way):
    (tmp / "team").mkdir()
    os.chown(tmp / "team", OTHER_UID, OTHER_UID)
    (tmp / "link").symlink_to("team")
    (tmp_path / "gpu.csv").write_text(log_of("index, power.draw", [(0, 0, 70)]))
    data = tmp / way / "store"
    for command in [("up", "--no-dashboard", "--duration=1"), ("import", tmp_path / "gpu.csv"), ("resume",)]:
        result = run(*command, "--data", data)
        assert result.returncode == 0, result.stderr
    assert find_spool(Settings(data=data), None).folder == data / "spool"


@pytest.mark.parametrize("planted", ["spool", "a"])
def test_what_was_planted_in_a_store_that_anyone_may_write_is_refused(tmp, planted):
    (tmp / planted).mkdir()
    os.chown(tmp / planted, OTHER_UID, OTHER_UID)
    settings = Settings.from_keys(data=tmp, spool=tmp / "a/spool" if planted == "a" else None)
    with pytest.raises(RackpulseError, match=f"/{planted} belongs to another user"):
        Spool(spool_of_up(settings), "writer")


def test_status_passes_over_another_users_folder_that_holds_no_spool(tmp):
    (tmp / "spool").mkdir()
    os.chown(tmp / "spool", OTHER_UID, OTHER_UID)
    assert find_spool(Settings.from_keys(data=tmp, node="has-no-agent"), None) is None
