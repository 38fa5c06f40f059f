"""What the name of a table's Parquet file says about its rows."""

import hashlib
import re
import uuid
from datetime import date
from typing import NamedTuple

ROLLUP_PREFIX = "rollup-"
_ARRIVED = re.compile(r"\.arrived-(\d{4}-\d\d-\d\d)\.")
_POSITION = re.compile(rf"\.({ROLLUP_PREFIX}[0-9a-f]+)-(\d+)\.")
_MERGED = ".merged.parquet"


class Position(NamedTuple):
    """Where a file of new rows ends in one of the stream's partitions.

    The table of their windows records the positions that it has rolled up as Delta application transactions.
    One partition is enough to tell whether it has a file's rows, since files are only rolled up whole.
    """

    transaction_id: str
    offset: int

    @classmethod
    def of(cls, partition_id: str, offset: int) -> "Position":
        return cls(ROLLUP_PREFIX + hashlib.sha256(partition_id.encode()).hexdigest()[:16], offset)


def new_name(arrived: date | None, position: Position | None, is_merged: bool) -> str:
    name = uuid.uuid4().hex
    if arrived:
        name += f".arrived-{arrived}"
    if position:
        name += f".{position.transaction_id}-{position.offset}"
    return name + (_MERGED if is_merged else ".parquet")


def arrival_of(name: str) -> date | None:
    """Return the day on which the rows arrived, or None if that was their own day."""
    return date.fromisoformat(match[1]) if (match := _ARRIVED.search(name)) else None


def position_of(name: str) -> Position | None:
    """Return None if the rows need no rollup, or had one before the file was written."""
    return Position(match[1], int(match[2])) if (match := _POSITION.search(name)) else None


def is_merged(name: str) -> bool:
    """Whether each window and key has only one part in the file, so that readers need not merge them."""
    return name.endswith(_MERGED)
