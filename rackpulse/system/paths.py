"""Checks the paths that users give."""

import re
from os import PathLike, fspath

from rackpulse.system.errors import RackpulseError

# One slash is enough to match, because pathlib turns s3://bucket into s3:/bucket.
_SCHEME = re.compile(r"\s*([A-Za-z][\w+.:-]*:/+)")


def refuse_url(
    path: str | PathLike[str], label: str, expected: str = "a path on a local or mounted file system"
) -> None:
    """Refuse a URL such as s3://bucket, which would otherwise create a local folder named "s3:".

    The error quotes only the scheme, because the rest of a URL may hold a password.
    """
    if scheme := _SCHEME.match(fspath(path)):
        raise RackpulseError(f"{label} must be {expected}, not a URL ({scheme[1]}...)")
