"""Stores the cluster rules' alerts exactly once, and tracks which of them are still to be published.

The rules' state and their new revisions are saved together, as the next generation of the journal. Only then
do the revisions go into the alerts table and out to the topic, so a crash at any point loses none.
"""

import time
from collections.abc import Sequence

import msgspec

from rackpulse.model.units import MINUTE_US
from rackpulse.processors.ingest.buffer import RowBuffer
from rackpulse.processors.rules.cluster.engine import ClusterState
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.state_files import StateFiles
from rackpulse.sinks.storage.interface import Storage
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.alerts import to_row
from rackpulse.sinks.tables.schemas.catalogue import ALERTS
from rackpulse.stream.interface import Outgoing

_SAVE_EVERY_US = MINUTE_US
_RIVAL_GONE_AFTER_S = 150
_WRITER_ID = "cluster-rules"
"""The alerts table tracks this writer as it does a partition, with generations in place of offsets."""


class JournalEntry(msgspec.Struct):
    generation: int = 0
    state: ClusterState = msgspec.field(default_factory=ClusterState)
    outbox: list[tuple[int, Revision]] = []
    """Revisions that may not have been published yet, each with the generation that made it."""


class Journal:
    """Each generation can be written only once, so if two processors both act as leader, one fails."""

    def __init__(self, storage: Storage) -> None:
        self._files = StateFiles(storage, "cluster-rules", "the state of the cluster's rules")

    def generation(self) -> int:
        return self._files.newest_version()

    def load(self) -> JournalEntry:
        return self._files.load(msgspec.msgpack.Decoder(JournalEntry).decode) or JournalEntry()

    def save(self, entry: JournalEntry) -> bool:
        """Return False if another processor has saved this generation or a later one."""
        return self._files.save(entry.generation, msgspec.msgpack.encode(entry), only_if_new=True)


class AlertWriter:
    def __init__(self, store: Store) -> None:
        self._journal = Journal(store.storage)
        with store.errors():
            self._table = store.open_table(ALERTS)
        self._entry = JournalEntry()
        self._saved_generation: int | None = None
        """The generation that `_entry` was loaded from or saved as. None if it must be loaded again."""
        self._handed_out_generation = self._saved_us = 0
        self._own_generation = self._rival_generation = 0
        self._rival_until_s = 0.0

    def current_state(self) -> ClusterState:
        """The rules' state, for them to change in place. It is reloaded if another process has saved one."""
        if self._journal.generation() != self._saved_generation:
            # Read the table first. Read later, a rival's new rows could lift a stale entry above the rival's.
            self._table.refresh()
            stored_generation = self._table.stored_offset(_WRITER_ID) - 1
            self._entry = self._journal.load()
            self._saved_generation, self._handed_out_generation = self._entry.generation, 0
            self._store(self._entry.outbox)
            # After the journal was lost, the table would skip the generations that it has seen before.
            self._entry.generation = max(self._entry.generation, stored_generation)
        return self._entry.state

    def has_rival(self) -> bool:
        """Whether another processor has recently saved the state, as it does once it has taken over."""
        generation = self._journal.generation()
        if self._own_generation and generation not in (self._own_generation, self._rival_generation):
            self._rival_generation, self._rival_until_s = generation, time.monotonic() + _RIVAL_GONE_AFTER_S
        return time.monotonic() < self._rival_until_s

    def discard_state(self) -> None:
        """Make the next `current_state` load the journal again."""
        self._saved_generation = None

    def finish_round(
        self, revisions: Sequence[Revision], now_us: int, all_published: bool, must_save: bool
    ) -> list[Outgoing]:
        """Commit if there is reason to, and return the messages that have not been handed out before."""
        entry = self._entry
        if all_published and entry.outbox and self._handed_out_generation == entry.generation:
            entry.outbox, must_save = [], True
        is_due = revisions or must_save or abs(now_us - self._saved_us) >= _SAVE_EVERY_US
        if is_due and not self.commit(revisions, now_us):
            return []
        new = [revision for generation, revision in entry.outbox if generation > self._handed_out_generation]
        self._handed_out_generation = entry.generation
        return [revision.to_message() for revision in new if revision.is_published]

    def commit(self, revisions: Sequence[Revision], now_us: int) -> bool:
        """Save the state and store the revisions. Return False if another process saved a state first."""
        entry = self._entry
        entry.generation += 1
        numbered = [(entry.generation, revision) for revision in revisions]
        entry.outbox += numbered
        if not self._journal.save(entry):
            self.discard_state()
            return False
        self._saved_generation, self._saved_us = entry.generation, now_us
        self._own_generation = entry.generation
        self._store(numbered)
        return True

    def _store(self, revisions: Sequence[tuple[int, Revision]]) -> None:
        if revisions:
            rows = RowBuffer()
            for generation, revision in revisions:
                rows.add_row(ALERTS.name, to_row(revision.alert), _WRITER_ID, generation)
            self._table.append(rows.take()[ALERTS.name], {_WRITER_ID: self._entry.generation + 1})
