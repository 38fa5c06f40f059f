"""Closes our files to the machine's other users, and shares them with a group only when intended.

The umask closes every new file to other users, whichever library writes it. Files stay open to their group,
so the permissions of the top folder decide whether the group has access.
"""

import grp
import os
import pwd
import stat
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from rackpulse.system.errors import describe
from rackpulse.system.logs import Warnings, log

_warnings = Warnings()
_users_umask: int | None = None


def restrict_umask() -> None:
    """Close all new files to other users.

    Call this before any thread starts, because the umask can only be read by changing it.
    """
    global _users_umask
    _users_umask = os.umask(0o077)
    os.umask(_users_umask | stat.S_IRWXO)


def keep_readable_inside(folder: Path) -> None:
    """Restore the user's umask if `folder` is closed to others and our files would not get its group.

    This happens when root imports into a service's store: the service can then read the new files only
    through the permissions for others. The closed folder still keeps everybody else out.
    """
    if _users_umask is not None and not is_open_to_others(folder) and not _gives_its_group(folder.stat()):
        os.umask(_users_umask)


def is_open_to_others(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IRWXO)


def make_private_folder(folder: Path) -> None:
    """Create the folder and its missing parents, closed to others. Existing folders are unchanged."""
    if not folder.parent.exists():
        make_private_folder(folder.parent)
    folder.mkdir(0o770 if _is_for_group(folder.parent) else 0o700, exist_ok=True)


def close_folder(folder: Path, our_patterns: Collection[str]) -> None:
    """Close an existing folder to other users. If it is shared, close only our own entries in it."""
    if not is_open_to_others(folder):
        return
    ours = matching_entries(folder, our_patterns)
    for path in [folder.resolve()] if _is_ours_alone(folder, ours) else ours:
        try:
            if not path.is_symlink() and close_to_others(path):
                log.info("Closed %s to other users", path)
        except FileNotFoundError:  # SQLite deletes its log when the last connection closes.
            pass
        except OSError as error:
            advice = "its owner should run chmod o= on it"
            _warnings.warn(path, f"Cannot close {path} to other users ({describe(error)}); {advice}")


def close_to_others(path: Path) -> bool:
    """Close the path to other users, and return whether it was open.

    Its group loses access too, unless somebody chose that group on purpose.
    """
    if not is_open_to_others(path):
        return False
    status = path.stat()
    keeps_group = status.st_gid != os.getegid() or _is_for_group(path)
    path.chmod(stat.S_IMODE(status.st_mode) & ~(0o007 if keeps_group else 0o077))
    return True


def matching_entries(folder: Path, patterns: Collection[str]) -> list[Path]:
    return [path for path in folder.iterdir() if any(map(path.match, patterns))]


def _is_ours_alone(folder: Path, our_entries: Collection[Path]) -> bool:
    status, place = folder.stat(), folder.resolve()
    return (
        status.st_uid == os.geteuid()
        # If the folder has another group, our own group relies on the permissions for others.
        and _gives_its_group(status)
        # /tmp, top-level folders and the home folder are shared, even when they are empty.
        and not status.st_mode & stat.S_ISVTX
        and len(place.parts) > 2
        and place != Path(os.path.realpath(os.path.expanduser("~")))
        and len(our_entries) == len(os.listdir(folder))
    )


def _gives_its_group(folder: os.stat_result) -> bool:
    """Whether the files that we create in the folder get its group."""
    return folder.st_gid == os.getegid() or bool(folder.st_mode & stat.S_ISGID)


def _is_for_group(path: Path) -> bool:
    """Whether somebody deliberately set up this path for a group.

    Group permissions alone do not show that, because a primary group such as `users` may hold everybody.
    """
    is_setgid = bool(path.stat().st_mode & stat.S_ISGID)
    return is_setgid or not is_open_to_others(path) or _has_acl(path) or _has_private_group()


def _has_acl(path: Path) -> bool:
    """Whether the path has an ACL. Its group bits are then the ACL's mask, and must not be cleared."""
    with suppress(OSError):
        return any(name.startswith("system.posix_acl_") for name in os.listxattr(path))
    return False


def _has_private_group() -> bool:
    """Whether our primary group is named after us, so that its other members were added on purpose."""
    try:
        return pwd.getpwuid(os.geteuid()).pw_name == grp.getgrgid(os.getegid()).gr_name
    except KeyError:
        return os.geteuid() == os.getegid()
