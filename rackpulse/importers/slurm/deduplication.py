"""Finds the job records that would add something to what the store has."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from rackpulse.importers.contents import RunRecord
from rackpulse.model import JobRecord
from rackpulse.model.jobs.records import UNFINISHED_STATES

if TYPE_CHECKING:  # Reading a file does not load the store's libraries.
    import duckdb

_RENAMED = {"submitted_us": "submitted_at", "ended_us": "ended_at", "cpu_time_us": "cpu_time_s"}
_FIELDS = [name for name in JobRecord.__struct_fields__ if name not in ("job_id", "started_us", "state")]
_HAS = ", ".join(
    f"CASE WHEN \"{_RENAMED.get(name, name)}\" IS NOT NULL THEN '{name}' END" for name in _FIELDS
)
_STORED = f"""
    SELECT job_id, epoch_us(started_at), alias, state, epoch_us(ts), [{_HAS}] FROM job_records
    WHERE started_at BETWEEN make_timestamptz(?) AND make_timestamptz(?)"""


class StoredRuns:
    """What the store knows of each run. New records are added to it, since one import's files may overlap."""

    def __init__(self, views: "duckdb.DuckDBPyConnection | None", runs: Sequence[RunRecord]) -> None:
        """Without `views`, runs are compared only with each other."""
        self._known: dict[tuple[str, int], tuple[tuple[int, int], frozenset[str | None]]] = {}
        """For each run, how far it has come and the fields that have a value."""
        self._ids: dict[tuple[str | None, int], str] = {}
        """Job ids by alias and start. A file without JobIDRaw has only the alias, but a run needs one id."""
        self._shared: dict[frozenset[str | None], frozenset[str | None]] = {}
        if views is not None and (starts_us := [run.record.started_us for run in runs]):
            stored = views.execute(_STORED, [min(starts_us), max(starts_us)]).fetchall()
            for job_id, started_us, alias, state, ts_us, fields in stored:
                self._add(JobRecord(job_id, started_us, state, alias=alias), ts_us, fields)
        for record, _ in runs:
            if record.alias and record.job_id != record.alias:
                self._ids.setdefault((record.alias, record.started_us), record.job_id)

    def take(self, runs: Sequence[RunRecord]) -> list[RunRecord]:
        new = []
        for record, seen_us in runs:
            record = replace(record, job_id=self._ids.get((record.alias, record.started_us), record.job_id))
            fields = [name for name in _FIELDS if getattr(record, name) is not None]
            if self._add(record, seen_us, fields):
                new.append(RunRecord(record, seen_us))
        return new

    def _add(self, record: JobRecord, seen_us: int, fields: list[str]) -> bool:
        """Note a record, and return whether it adds a field or shows a later stage of the run."""
        if record.alias:
            self._ids.setdefault((record.alias, record.started_us), record.job_id)
        key = record.job_id, record.started_us
        known_progress, known_fields = self._known.get(key, ((-1, 0), frozenset()))
        progress = (0, seen_us) if record.state in UNFINISHED_STATES else (1 + (record.state != "UNKNOWN"), 0)
        merged = known_fields.union(fields)
        self._known[key] = max(progress, known_progress), self._shared.setdefault(merged, merged)
        return progress > known_progress or merged != known_fields
