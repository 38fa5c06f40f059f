"""Chooses a spool's folder, and refuses one that is reached through another user's folder or link."""

import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from rackpulse.config.settings import Settings
from rackpulse.system.addresses import local_folder
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import Warnings
from rackpulse.system.spool_safety import make_safe_parents, refuse_foreign, refuse_unsafe_parents

_warnings = Warnings()


def spool_of_up(settings: Settings) -> Path:
    """Return the folder of the spool that `rackpulse up` uses. By default it is inside the store."""
    folder = settings.spool or local_folder(settings.data) / "spool"
    refuse_unsafe_parents(folder, local_folder(settings.data))
    return folder


def spool_of_agent(settings: Settings) -> Path:
    """Return the folder of the agent's spool for writing, and create the folders above it."""
    if settings.spool:
        make_safe_parents(settings.spool, local_folder(settings.data))
        return settings.spool
    folder = _default_spool(settings.agent.node)
    with suppress(FileExistsError):
        folder.parent.mkdir(mode=0o700)
    _refuse_unless_ours(folder)
    return folder


def find_spool_of_agent(settings: Settings) -> Path | None:
    """Return the folder of the agent's spool without creating anything, or None if the default is unsafe."""
    if settings.spool:
        refuse_unsafe_parents(settings.spool, local_folder(settings.data))
        return settings.spool
    folder = _default_spool(settings.agent.node)
    try:
        _refuse_unless_ours(folder)
    except RackpulseError as error:
        _warnings.warn(folder, f"Ignoring the default spool: {error}")
        return None
    return folder


def _default_spool(node: str) -> Path:
    """The default is under /var/tmp, because the nodes of a cluster often share one home folder."""
    return Path(f"/var/tmp/rackpulse-{os.getuid()}/spool-{quote(node, safe='')}")


def _refuse_unless_ours(folder: Path) -> None:
    with suppress(FileNotFoundError):
        for path in (folder.parent, folder):
            refuse_foreign(path, owners=[os.getuid()])
