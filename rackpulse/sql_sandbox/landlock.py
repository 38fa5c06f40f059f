"""Gives up access to files and the network for good, by Linux's Landlock, which needs no privilege.

It binds the calling thread and the threads that this starts later. Without Landlock, nothing happens.
"""

import ctypes
import os
import struct
from collections.abc import Iterable
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_PR_SET_NO_NEW_PRIVS = 38
_READ_FILE, _READ = 0b0100, 0b1100  # The second is for files and folders.
_FILE_RIGHTS_BY_VERSION = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_BIND_AND_CONNECT = _SOCKETS_AND_SIGNALS = 0b11


def version() -> int:
    """0 where the kernel has no Landlock, or has it switched off."""
    try:
        return _call(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def forbid_all_but_reading() -> None:
    """No writing, removing or running of files; on newer kernels, also no TCP and no signals to others."""
    if known := version():
        files = 2 ** _FILE_RIGHTS_BY_VERSION[min(known, 5)] - 1
        network, scopes = _BIND_AND_CONNECT * (known >= 4), _SOCKETS_AND_SIGNALS * (known >= 6)
        _restrict(struct.pack("=3Q", files & ~_READ, network, scopes), [])


def forbid_reading_outside(paths: Iterable[str]) -> None:
    if version():
        _restrict(struct.pack("=Q", _READ), paths)


def _restrict(handled: bytes, readable: Iterable[str]) -> None:
    ruleset = _call(_CREATE_RULESET, handled, len(handled), 0)
    for path in readable:
        with suppress(FileNotFoundError, PermissionError):
            place = os.open(path, os.O_PATH)  # It stays open, or /proc may give the path another inode.
            rights = _READ if os.path.isdir(path) else _READ_FILE
            _call(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, place), 0)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _call(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _call(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
