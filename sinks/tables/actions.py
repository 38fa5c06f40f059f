"""The log of actions: one small, numbered object for each, which put-if-absent gives to exactly one writer.

So a command or a page writes only below `actions/`. The leader copies the actions into a table, from
which a reader starts, instead of fetching years of objects one by one.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa
from msgspec.structs import asdict, replace

from rackpulse.model.actions import Action, Actions
from rackpulse.model.selections import read_selection
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.tables.maintenance.reading import open_parquet
from rackpulse.sinks.tables.schemas.catalogue import ACTIONS
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.tables.table import Table
from rackpulse.system.errors import RackpulseError, describe
from rackpulse.system.logs import log

PREFIX = "actions"
_AS_JSON = ("rules", "alert_ids")


class ActionLog:
    """A thread-safe reader and writer of the log. `action_log` returns the process's shared one."""

    def __init__(self, storage: Storage) -> None:
        self._storage, self._lock = storage, threading.RLock()
        self._actions = Actions()
        self._next_number = 0  # Numbers start at 1, so this means that nothing is loaded yet.

    def read(self) -> Actions:
        """Return all actions. When there is no new one, this costs one request."""
        with self._lock:
            if not self._next_number:
                self._load()
            while (content := self._storage.get(_key(self._next_number))) is not None:
                self._actions = Actions([*self._actions.all, *self._decoded([(self._next_number, content)])])
                self._next_number += 1
            return self._actions

    def add(self, action: Action) -> Action:
        """Store the action, and return it with its number."""
        with self._lock:
            while True:
                self.read()
                numbered = replace(action, number=self._next_number)
                if self._storage.put_if_absent(_key(numbered.number), msgspec.json.encode(numbered)):
                    return numbered

    def _load(self) -> None:
        stems = (name.removesuffix(".json") for name in self._storage.names(PREFIX))
        numbers = {int(stem) for stem in stems if stem.isdecimal()}
        known = {action.number: action for action in _in_table(self._storage)}
        lacking = sorted(numbers - known.keys())
        fetched = zip(lacking, self._storage.get_all(map(_key, lacking)), strict=True)
        known |= {action.number: action for action in self._decoded(fetched)}
        self._actions = Actions(known[number] for number in sorted(known))
        self._next_number = max([0, *numbers, *known]) + 1

    def _decoded(self, contents: Iterable[tuple[int, bytes | None]]) -> Iterable[Action]:
        for number, content in contents:
            try:
                action = msgspec.json.decode(content or b"", type=Action)
                read_selection(action.nodes or "", "it")
            except (msgspec.DecodeError, ValueError, RackpulseError) as error:
                address = self._storage.address(_key(number))
                log.warning("Ignoring the damaged %s: %s", address, describe(error))
            else:
                yield replace(action, number=number)


action_log = lru_cache(maxsize=16)(ActionLog)


def copied_up_to(storage: Storage) -> int:
    """Return the number of the last action that the table has."""
    return max(take_snapshot(storage, ACTIONS).offsets.get(PREFIX, 0) - 1, 0)


def copy_to_table(table: Table) -> None:
    """Copy new actions. Their numbers are committed like offsets, so two leaders cannot copy one twice."""
    actions, first_new = action_log(table.storage).read(), table.stored_offset(PREFIX)
    if new := [action for action in actions.all if action.number >= first_new]:
        rows = pa.Table.from_pylist(list(map(to_row, new)), ACTIONS.schema)
        rows = rows.append_column("partition_id", [[PREFIX] * len(new)])
        table.append(rows.append_column("offset", rows["number"]), {PREFIX: actions.last_number + 1})


def to_row(action: Action) -> dict[str, Any]:
    row = asdict(action)
    return row | {name: msgspec.json.encode(row[name]).decode() for name in _AS_JSON}


def _in_table(storage: Storage) -> Iterable[Action]:
    for file in take_snapshot(storage, ACTIONS).files():
        with suppress(OSError, ValueError, pa.ArrowException):  # The log has the same actions.
            for row in open_parquet(storage, ACTIONS, file.key).read().to_pylist():
                decoded = {name: msgspec.json.decode(row[name]) for name in _AS_JSON}
                yield msgspec.convert(row | decoded, Action)


def _key(number: int) -> str:
    return f"{PREFIX}/{number:012}.json"
