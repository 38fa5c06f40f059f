"""Tells a job's cgroup from one that Slurm has left behind."""

from rackpulse.producers.jobs.cgroups.files import has_process, walk
from rackpulse.producers.jobs.pace import Pace


class Occupancy:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._witness: str | None = None
        """The cgroup in which a process was last seen."""
        self._pace = Pace()

    def is_occupied(self) -> bool:
        if self._witness and has_process(self._witness):
            return True
        if self._witness or self._pace.is_due():
            self._witness = next(filter(has_process, walk(self._folder)), None)
        return self._witness is not None
