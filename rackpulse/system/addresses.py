"""The paths and URLs that users give. A store is in a folder, or under a prefix of an S3 bucket."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from rackpulse.system.errors import RackpulseError

DEFAULT_CACHE_MB = 10_000
SQL_SCHEME = "rackpulse"
"""DuckDB reads a bucket's files by this scheme, which leaves s3:// to any extension that the user loads."""
_SCHEME = "s3://"
# One slash is enough to match, because pathlib turns s3://bucket into s3:/bucket.
_ANY_SCHEME = re.compile(r"\s*([A-Za-z][\w+.:-]*:/+)")
_NAME = re.compile(r"\w[\w.-]{1,253}\w", re.ASCII)
# Other characters mean different things to deltalake, obstore and DuckDB.
_PREFIX = re.compile(r"(\w[\w.=-]*(/|\Z))*", re.ASCII)


@dataclass(frozen=True)
class Bucket:
    name: str
    prefix: str
    cache_mb: int = DEFAULT_CACHE_MB
    """How much of its Parquet files may be kept on the local disk."""

    def __str__(self) -> str:
        return f"{_SCHEME}{self.name}/{self.prefix}".removesuffix("/")


StoreAddress = Path | Bucket


def is_bucket_url(text: str) -> bool:
    return text.strip().lower().startswith(_SCHEME)


def parse_bucket(url: str, label: str) -> Bucket:
    """The errors do not quote the URL, because people put keys into URLs."""
    name, _, prefix = url.strip()[len(_SCHEME) :].partition("/")
    if "@" in url:
        raise RackpulseError(f"{label} cannot hold a key; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
    if not _NAME.fullmatch(name):
        raise RackpulseError(
            f"{label} must name a bucket, as in s3://BUCKET/PREFIX; "
            "a server's address goes in AWS_ENDPOINT_URL"
        )
    if not _PREFIX.fullmatch(prefix):
        raise RackpulseError(
            f"{label} has a prefix that cannot be used: between its slashes, each name must start with "
            "one of A-Z a-z 0-9 _, and may go on with . - = too"
        )
    return Bucket(name, prefix.removesuffix("/"))


def refuse_url(
    path: str | os.PathLike[str], label: str, expected: str = "a path on a local or mounted file system"
) -> None:
    """Refuse a URL such as s3://bucket, which would otherwise create a local folder named "s3:".

    The error quotes only the scheme, because the rest of a URL may hold a password.
    """
    if scheme := _ANY_SCHEME.match(os.fspath(path)):
        raise RackpulseError(f"{label} must be {expected}, not a URL ({scheme[1]}...)")


def local_folder(data: StoreAddress) -> Path:
    """Return the folder for a store's SQLite files, which need a real disk."""
    if isinstance(data, Path):
        return data
    return state_folder("buckets").expanduser() / quote(str(data).removeprefix(_SCHEME), safe="")


def state_folder(name: str) -> Path:
    """Return a folder outside the store, which may be read-only. It is relative if this user has no home."""
    return _user_folder("XDG_STATE_HOME", "~/.local/state") / name


def cache_folder() -> Path:
    return _user_folder("XDG_CACHE_HOME", "~/.cache").expanduser() / "files"


def _user_folder(variable: str, default: str) -> Path:
    """As the XDG specification asks, a relative path is ignored: it would move with the working folder."""
    given = os.path.expanduser(os.environ.get(variable, ""))
    return Path(given if os.path.isabs(given) else os.path.expanduser(default), "rackpulse")
