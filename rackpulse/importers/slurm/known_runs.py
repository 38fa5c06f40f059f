"""Tells which job records add something to those that are already known."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rackpulse.importers.contents import RunRecord
from rackpulse.model import JobRecord
from rackpulse.model.jobs.records import UNFINISHED_STATES

OPTIONAL_FIELDS = [
    name for name in JobRecord.__struct_fields__ if name not in ("job_id", "started_us", "state")
]


class KnownRuns:
    def __init__(self) -> None:
        self._known: dict[tuple[str, int], tuple[tuple[int, int], frozenset[str]]] = {}
        """By job id and start: how far the run has come, and the fields that have a value."""
        self._ids: dict[tuple[str | None, int], str] = {}
        """Job ids by alias and start. A file without JobIDRaw has only the alias, but a run needs one id."""
        self._field_sets: dict[frozenset[str], frozenset[str]] = {}
        """Most runs have the same fields. Sharing one set between them saves memory."""

    def learn_raw_ids(self, runs: Sequence[RunRecord]) -> None:
        """Call this before `take_new`, so that a run gets its raw id even if only a later record has it."""
        for record, _ in runs:
            if record.alias and record.job_id != record.alias:
                self._ids.setdefault((record.alias, record.started_us), record.job_id)

    def take_new(self, runs: Sequence[RunRecord]) -> list[RunRecord]:
        """The records that add something. From now on they count as known."""
        new = []
        for record, seen_us in runs:
            record = replace(record, job_id=self._ids.get((record.alias, record.started_us), record.job_id))
            fields = [name for name in OPTIONAL_FIELDS if getattr(record, name) is not None]
            if self.add(record, seen_us, fields):
                new.append(RunRecord(record, seen_us))
        return new

    def add(self, record: JobRecord, seen_us: int, fields: Iterable[str]) -> bool:
        """Note a record, and return whether it adds a field or shows a later stage of the run."""
        if record.alias:
            self._ids.setdefault((record.alias, record.started_us), record.job_id)
        key = record.job_id, record.started_us
        known_progress, known_fields = self._known.get(key, ((-1, 0), frozenset()))
        # An end is further on than any unfinished state, and a known end further than UNKNOWN.
        progress = (0, seen_us) if record.state in UNFINISHED_STATES else (1 + (record.state != "UNKNOWN"), 0)
        merged = known_fields.union(fields)
        self._known[key] = max(progress, known_progress), self._field_sets.setdefault(merged, merged)
        return progress > known_progress or merged != known_fields
