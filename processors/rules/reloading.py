"""Keeps a processor's alert settings, and people's responses to alerts, up to date without a restart."""

import math
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from rackpulse.config.alerts import AlertSettings
from rackpulse.config.watching import SettingsWatcher
from rackpulse.presentation.formatting import listed
from rackpulse.processors.failures import Failures
from rackpulse.processors.processor_records import read_records, save_record
from rackpulse.processors.rules.cluster.engine import ClusterRules
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.responses import Responses
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.actions import action_log
from rackpulse.stream.interface import Partition
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log

PREFIX = "settings"
COMPARE_EVERY_S = 10
TOLERATED_S = 30
"""Settings may differ for this long, since a new file does not reach all machines at once."""


class RuleInputs(NamedTuple):
    settings: AlertSettings
    responses: Responses


class _Record(msgspec.Struct):
    host: str
    settings: AlertSettings


class Reloader:
    """`refresh` blocks. Its errors go to `failures`, and `inputs` keep what it could not read anew."""

    def __init__(self, store: Store, settings: AlertSettings, watcher: SettingsWatcher | None = None) -> None:
        self.inputs = RuleInputs(settings, Responses(settings.silences))
        self.failures = Failures()
        self._store, self._watcher, self._settings = store, watcher, settings
        self._running: list[_Record] = []
        """The records of all running processors, ours included."""
        self._saved: object = None
        self._compared_s, self._differs_since_s = -math.inf, math.inf

    def refresh(self, partitions: Sequence[Partition]) -> None:
        if self._watcher and self._watcher.has_changed():
            with self.failures.containing("reload its settings, so the earlier ones stay in force"):
                self._reload(self._watcher)
        is_new = self._saved != (partitions, self._settings)
        if is_new or time.monotonic() - self._compared_s >= COMPARE_EVERY_S:
            with self.failures.containing("agree with the other processors' settings"), self._store.errors():
                self._compare(partitions)
        actions = self.inputs.responses.actions
        with self.failures.containing("read the silences and repairs"), self._store.errors():
            actions = action_log(self._store.storage).read()
        # All processors' silences apply, so that one with an older settings file cannot undo any.
        all_settings = [self._settings, *(one.settings for one in self._running)]
        silences = list(dict.fromkeys(silence for one in all_settings for silence in one.silences))
        self.inputs = RuleInputs(self._settings, Responses(silences, actions))

    def _reload(self, watcher: SettingsWatcher) -> None:
        settings = watcher.load().alerts
        if settings != self._settings:
            NodeRules(settings), ClusterRules(settings)  # They raise for a bad rule.
            log.info("Reloaded %s", _differing_keys([settings, self._settings]))
            self._settings = settings

    def _compare(self, partitions: Sequence[Partition]) -> None:
        """Share our settings, and raise if another processor's have been different for too long."""
        storage, self._compared_s = self._store.storage, time.monotonic()
        ours = _Record(socket.gethostname(), self._settings)
        # After a rebalance, our partition's former owner may have been the last to write.
        if self._saved != (partitions, self._settings) or ours not in self._running:
            save_record(storage, PREFIX, partitions, ours)
            self._saved = partitions, self._settings
        self._running = read_records(storage, PREFIX, _Record)
        others = [one for one in self._running if one.settings != self._settings and partitions]
        self._differs_since_s = min(self._differs_since_s, self._compared_s) if others else math.inf
        if self._compared_s - self._differs_since_s >= TOLERATED_S:
            keys = _differing_keys([self._settings, *(one.settings for one in others)])
            hosts = listed(sorted({one.host for one in others}))
            raise RackpulseError(f"on {ours.host}, {keys} is not the same as on {hosts}")


def _differing_keys(all_settings: Sequence[AlertSettings]) -> str:
    first, *others = (settings.by_key() for settings in all_settings)
    return listed([key for key in first if any(other[key] != first[key] for other in others)])
