"""Permanently gives up access to files and the network, using Linux's Landlock, which needs no privilege.

A restriction applies to the calling thread and to threads that it starts later. On a kernel without
Landlock, these functions do nothing.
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
_READ_FILE, _READ_FILES_AND_FOLDERS = 0b0100, 0b1100
_FILE_RIGHT_COUNT_BY_ABI = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16}
_BIND_AND_CONNECT = _SOCKETS_AND_SIGNALS = 0b11


def version() -> int:
    """The kernel's Landlock ABI version, or 0 if Landlock is missing or disabled."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION)
    except OSError:
        return 0


def forbid_all_but_reading() -> None:
    """Forbid writing, removing and executing files. Newer kernels also forbid TCP and signals to others."""
    if abi := version():
        files = 2 ** _FILE_RIGHT_COUNT_BY_ABI[min(abi, 5)] - 1
        network, scopes = _BIND_AND_CONNECT * (abi >= 4), _SOCKETS_AND_SIGNALS * (abi >= 6)
        _restrict(struct.pack("=3Q", files & ~_READ_FILES_AND_FOLDERS, network, scopes), [])


def forbid_reading_outside(paths: Iterable[str]) -> None:
    if version():
        _restrict(struct.pack("=Q", _READ_FILES_AND_FOLDERS), paths)


def _restrict(handled: bytes, readable: Iterable[str]) -> None:
    ruleset = _syscall(_CREATE_RULESET, handled, len(handled), 0)
    for path in readable:
        with suppress(FileNotFoundError, PermissionError):
            # Never closed: a rule is tied to an inode, and /proc may give a closed path a new one.
            descriptor = os.open(path, os.O_PATH)
            rights = _READ_FILES_AND_FOLDERS if os.path.isdir(path) else _READ_FILE
            _syscall(_ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    _libc.prctl(_PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    _syscall(_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _syscall(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(one) if isinstance(one, int) else one for one in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
