"""Paths as users give them."""

import re
from os import PathLike, fspath

from rackpulse.system.errors import RackpulseError

# One slash is enough, since pathlib makes s3:/bucket of s3://bucket.
_SCHEME = re.compile(r"\s*([A-Za-z][\w+.:-]*:/+)")


def refuse_url(path: str | PathLike[str], label: str) -> None:
    """Taken as a path, s3://bucket would be a local folder named "s3:". Its rest may hold a password."""
    if scheme := _SCHEME.match(fspath(path)):
        raise RackpulseError(
            f"{label} must be a path on a local or mounted file system, not a URL ({scheme[1]}...)"
        )
