"""Who can read what the real commands wrote, as the kernel decides it for other users."""

import os
import shutil
import stat
import struct
import tempfile
from pathlib import Path

import pytest

from rackpulse.processors.failures import Failure, save_failures
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.interface import Partition
from rackpulse.stream.spool.queue import Spool
from tests.importers.logs import log_of
from tests.support.accounts import Account, files_in, require_root
from tests.support.programs import REPOSITORY, run
from tests.support.trees import unpack_archive
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow

EVERYBODY, OPERATORS = 61_100, 61_101
OWNER = Account(61_001, EVERYBODY)
NEIGHBOUR = Account(61_002, EVERYBODY)
OPERATOR = Account(61_003, 61_003, OPERATORS)
STRANGER = Account(61_004, 61_004)
SERVICE = Account(61_005, 61_005)
DASHBOARD = Account(61_006, 61_006, SERVICE.gid)


@pytest.fixture
def public():
    """A folder that everybody can enter, unlike pytest's own."""
    require_root()
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def folder_of(path, uid, gid, mode):
    path.mkdir(exist_ok=True)
    os.chown(path, uid, gid)
    path.chmod(mode)
    return path


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def up(account, data, *flags, **options):
    result = account.rackpulse("up", "--no-dashboard", "--duration=1", "--data", data, *flags, **options)
    assert result.returncode == 0, result.stderr


def unpack_version_1(folder, account):
    """Its store and its spool, with the modes that it gave them under the usual umask."""
    unpack_archive(REPOSITORY / "tests/fixtures/v1/files.tar.xz", folder, "data_filter")
    for path in folder.rglob("*"):
        os.chown(path, account.uid, account.gid)
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert STRANGER.readable(folder) == files_in(folder)
    return folder / "store", folder / "spool"


def test_a_new_store_and_spool_are_closed_to_others_and_to_a_group_of_everybody(public):
    home = folder_of(public / "home", OWNER.uid, OWNER.gid, 0o755)
    up(OWNER, home / "a/store", "--spool", home / "b/spool", umask=0)
    assert any(name.endswith(".parquet") for name in OWNER.readable(home))
    assert NEIGHBOUR.readable(home) == STRANGER.readable(home) == set()
    assert [path for path in home.rglob("*") if mode_of(path) & stat.S_IRWXO] == []
    assert mode_of(home) == 0o755


@pytest.mark.parametrize(
    ("owner", "folder", "data", "member"),
    [
        (OWNER, (OWNER.uid, OPERATORS, 0o2770), ".", OPERATOR),
        (OWNER, (OWNER.uid, OPERATORS, 0o2775), "new/store", OPERATOR),
        (SERVICE, (SERVICE.uid, SERVICE.gid, 0o750), ".", DASHBOARD),
        (SERVICE, (SERVICE.uid, 0, 0o755), ".", DASHBOARD),
    ],
    ids=["an admin's folder", "below a setgid folder", "systemd's", "chown without a group"],
)
def test_a_group_that_was_given_the_folder_reads_all(public, owner, folder, data, member):
    shared = folder_of(public / "shared", *folder)
    up(owner, shared / data)
    assert member.readable(shared) == files_in(shared) != set()
    assert NEIGHBOUR.readable(shared) == STRANGER.readable(shared) == set()


def test_a_default_acl_lets_its_group_in_and_others_not(public):
    home = folder_of(public / "home", OWNER.uid, OWNER.gid, 0o755)
    # As `setfacl -d -m u::rwx,g::-,g:OPERATORS:rx,m::rx,o::rx`, in the kernel's form: tag, rights and id.
    entries = [(0x01, 7, -1), (0x04, 0, -1), (0x08, 5, OPERATORS), (0x10, 5, -1), (0x20, 5, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr(home, "system.posix_acl_default", acl)
    up(OWNER, home / "store")
    assert OPERATOR.readable(home) == files_in(home) != set()
    assert NEIGHBOUR.readable(home) == STRANGER.readable(home) == set()


def test_a_closed_folder_without_the_setgid_bit_still_lets_its_group_read(public):
    shared = folder_of(public / "shared", SERVICE.uid, OPERATORS, 0o750)
    up(SERVICE, shared, "--spool", folder_of(public / "spool", SERVICE.uid, SERVICE.gid, 0o700))
    assert OPERATOR.readable(shared) == files_in(shared) and not STRANGER.readable(public)


def test_what_root_imports_into_a_services_store_is_readable_to_that_service(public):
    data, _ = unpack_version_1(public, SERVICE)
    data.chmod(0o750)
    (public / "gpu.csv").write_text(log_of("index, power.draw", [(0, 0, 70)]))
    run("import", public / "gpu.csv", "--data", data, umask=0o022, check=True)
    assert 0 in {path.stat().st_uid for path in data.rglob("*.parquet")}
    assert SERVICE.readable(data / "tables") == files_in(data / "tables") and not STRANGER.readable(data)


def test_members_of_a_group_can_write_one_store(public):
    shared = folder_of(public / "shared", 0, OPERATORS, 0o2770)
    for account in (OPERATOR, Account(OWNER.uid, OWNER.gid, OPERATORS)):
        up(account, shared / "store", "--spool", shared / str(account.uid), "--duration=4", umask=0o002)
    assert {path.stat().st_uid for path in shared.rglob("*.parquet")} == {OPERATOR.uid, OWNER.uid}


def test_a_store_and_spool_of_version_1_are_closed_at_the_first_start(public):
    data, spool = unpack_version_1(public, OWNER)
    up(OWNER, data, "--spool", spool)
    assert NEIGHBOUR.readable(public) == STRANGER.readable(public) == set()

    data.chmod(0o750)  # Its owner does want that group in.
    up(OWNER, data, "--spool", spool)
    assert NEIGHBOUR.readable(data) == files_in(data) and not STRANGER.readable(data)


def test_among_other_files_only_ours_are_closed(public):
    folders = unpack_version_1(public, OWNER)
    for folder in folders:
        (folder / "notes.txt").touch()
        (folder / "notes.txt").chmod(0o644)
    up(OWNER, folders[0], "--spool", folders[1])
    assert [mode_of(folder) for folder in folders] == [0o755, 0o755]
    assert STRANGER.readable(public) == {str(folder / "notes.txt") for folder in folders}
    assert not [name for name in NEIGHBOUR.readable(public) if name.endswith((".parquet", ".sqlite"))]


def test_every_folder_of_a_new_store_among_other_files_is_closed_to_a_group_of_everybody(public):
    disk = folder_of(public / "disk", OWNER.uid, OWNER.gid, 0o755)
    folder_of(disk / "lost+found", 0, 0, 0o700)
    up(OWNER, disk)
    save_failures(FolderStorage(disk), [Partition("spool", 0)], [Failure("compact cpu", "no memory", 0)])
    folders = {path.name: mode_of(path) for path in disk.iterdir() if path.is_dir()}
    assert {"cluster-rules", "failures"} < folders.keys() and folders == dict.fromkeys(folders, 0o700)
    assert {Path(name).parent for name in NEIGHBOUR.readable(disk)} <= {disk}


@pytest.mark.parametrize(("name", "mode"), [("home", 0o755), ("tmp", 0o1777)])
def test_an_empty_home_or_tmp_keeps_its_mode(tmp_path, monkeypatch, name, mode):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    folder = folder_of(tmp_path / name, -1, -1, mode)
    with Spool(folder, "writer"):
        Store(folder).prepare()
    assert mode_of(folder) == mode and not mode_of(folder / "tables") & stat.S_IRWXO


def test_an_open_spool_is_closed_through_a_link_too(tmp_path):
    (tmp_path / "link").symlink_to(folder_of(tmp_path / "spool", -1, -1, 0o755))
    with Spool(tmp_path / "link", "writer"):
        assert not mode_of(tmp_path / "spool") & stat.S_IRWXO


def test_what_cannot_be_closed_is_named(public):
    data, spool = unpack_version_1(public, OWNER)
    shutil.rmtree(spool)
    folder_of(data / "import-spool", NEIGHBOUR.uid, EVERYBODY, 0o755)
    folder_of(data, 0, EVERYBODY, 0o775)
    result = OWNER.rackpulse("process", "--duration=0", "--data", data, "--spool", data / "spool")
    assert result.returncode == 0 and f"Cannot close {data / 'import-spool'} to other users" in result.stderr


def test_the_dashboards_link_is_not_printed_into_a_log_that_must_stay_open(public):
    with (public / "log").open("w") as log:
        os.fchmod(log.fileno(), 0o644)
        result = OWNER.rackpulse("dashboard", "--duration=0", "--port", free_port(), stdout=log)
    assert result.returncode == 1 and f"could read the dashboard's link in {public / 'log'}" in result.stderr
    assert (public / "log").read_text() == ""
