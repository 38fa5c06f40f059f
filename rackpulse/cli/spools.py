"""Where an agent keeps its spool unless it is told."""

import os
from pathlib import Path
from urllib.parse import quote

from rackpulse.model.settings import Settings
from rackpulse.system.errors import RackpulseError


def spool_of_up(settings: Settings) -> Path:
    return settings.spool or settings.data / "spool"


def spool_of_agent(settings: Settings) -> Path:
    """The default is under /var/tmp, since on a cluster all nodes tend to share one home folder."""
    if settings.spool:
        return settings.spool
    ours = Path(f"/var/tmp/rackpulse-{os.getuid()}")
    ours.mkdir(mode=0o700, exist_ok=True)
    if ours.lstat().st_uid != os.getuid():
        raise RackpulseError(f"{ours} belongs to another user; name a folder with --spool")
    return ours / f"spool-{quote(settings.node, safe='')}"
