"""A store's format version and id.

`rackpulse notify` reads them too, so this module imports neither Arrow nor deltalake.
"""

import uuid

import msgspec

from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.s3_access import BucketError
from rackpulse.system.errors import RackpulseError, describe

STORE_FORMAT = 2
IDENTITY_KEY = "store.json"


class _Format(msgspec.Struct):
    """The only field that the identity of every future release is sure to have."""

    format: int


class Identity(_Format, omit_defaults=True):
    id: str
    is_upgrading: bool = False
    unfinished: dict[str, dict[str, int]] = {}
    """If the last flush in format 1 was interrupted: by table and partition, where missing windows end."""


def read_identity(storage: Storage) -> Identity | None:
    """Return None if the store has not been created yet. Refuse a store that a newer release has written."""
    address = storage.address(IDENTITY_KEY)
    try:
        if (content := storage.get(IDENTITY_KEY)) is None:
            return None
        if (found := msgspec.json.decode(content, type=_Format).format) <= STORE_FORMAT:
            return msgspec.json.decode(content, type=Identity)
    except BucketError:
        raise
    except (OSError, msgspec.DecodeError) as error:
        raise RackpulseError(f"cannot read {address}: {describe(error)}") from None
    raise RackpulseError(
        f"the store in {address.removesuffix(f'/{IDENTITY_KEY}')} has format {found}, "
        f"and this release reads up to {STORE_FORMAT}; upgrade rackpulse"
    )


def ensure_identity(storage: Storage) -> Identity:
    """Return the store's identity, and create it if there is none. Racing callers all get the same one."""
    if not read_identity(storage):
        new = Identity(STORE_FORMAT, uuid.uuid4().hex[:16])
        storage.put_if_absent(IDENTITY_KEY, msgspec.json.encode(new))
    if identity := read_identity(storage):
        return identity
    raise RackpulseError(f"cannot read {storage.address(IDENTITY_KEY)}: it is gone, or is a broken link")
