"""The record of where a store's processors last ran.

A copy of a store has the same id and the same offsets as the original, so only this record tells them apart.
"""

import msgspec

from rackpulse.sinks.storage.interface import Storage, get_json, put_json

LOCATION_KEY = "location.json"


class Location(msgspec.Struct, frozen=True):
    path: str
    """The folder, or the bucket's URL."""
    inode: int
    """Unlike the path, the inode is the same wherever the folder is mounted. It is 0 for a bucket."""
    group: str
    """The consumer group of the folder's processors."""
    original: str | None = None
    """The folder that this one was copied from, for as long as that folder exists."""
    is_standby: bool = False
    """Whether another folder of this store is in service. If so, this one must publish no alerts."""


def read_location(storage: Storage) -> Location | None:
    return get_json(storage, LOCATION_KEY, Location)


def save_location(storage: Storage, location: Location) -> None:
    if location != read_location(storage):
        put_json(storage, LOCATION_KEY, location)


def is_recorded_as_standby(storage: Storage) -> bool:
    """Whether this store's processors have found that another folder is in service."""
    recorded = read_location(storage)
    return bool(recorded and recorded.is_standby)
