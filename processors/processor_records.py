"""Small JSON records in the store, by which each running processor shares its failures and its settings.

A record is named after a partition that its processor owns. So when that processor stops or dies, the
partition's next owner replaces or deletes the record.
"""

from collections.abc import Sequence
from typing import TypeVar

from rackpulse.sinks.storage.interface import Storage, get_json, put_json
from rackpulse.stream.interface import Partition

T = TypeVar("T")


def save_record(storage: Storage, prefix: str, partitions: Sequence[Partition], record: object) -> None:
    """Replace all records of these partitions with this one, or only delete them if it is None."""
    ours = [f"{prefix}/{partition.id}.json" for partition in partitions]
    if record is not None and ours:
        put_json(storage, ours.pop(0), record)
    # The partitions of a former topic or spool get no next owner, so the leader clears theirs.
    led = [f"{prefix}/{partition.stream}" for partition in partitions if partition.number == 0]
    for key in _keys(storage, prefix):
        if key in ours or (led and key.rsplit(".", 2)[0] not in led):
            storage.delete(key)


def read_records(storage: Storage, prefix: str, kind: type[T]) -> list[T]:
    return [record for key in _keys(storage, prefix) if (record := get_json(storage, key, kind)) is not None]


def _keys(storage: Storage, prefix: str) -> list[str]:
    return [one.key for one in storage.list(prefix) if one.key.endswith(".json")]
