"""Saves the state of the cluster rules, together with the alerts that may not have been published yet."""

import msgspec

from rackpulse.processors.rules.cluster.engine import ClusterState
from rackpulse.processors.rules.episodes import Revision
from rackpulse.processors.state_files import StateFiles
from rackpulse.sinks.storage.interface import Storage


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
