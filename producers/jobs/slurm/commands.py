"""Runs Slurm's commands, and splits what squeue and sinfo print into rows."""

import os
import secrets
import shutil
from collections.abc import Sequence

from rackpulse.producers.host.tools import run_tool

TIMEOUT_S = 40
SlurmRow = dict[str, str]
_IGNORED_VARIABLES = ("SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_CLUSTERS")


def run_slurm(*command: str, **variables: str) -> str:
    """Return the command's output, whatever the user's own variables ask for. Any failure is an OSError."""
    if not shutil.which(command[0]):
        raise OSError(f"{command[0]} is not installed")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(_IGNORED_VARIABLES)}
    environment = inherited | variables | {"SLURM_TIME_FORMAT": "%s"}
    return run_tool(*command, timeout_s=TIMEOUT_S, environment=environment, must_succeed=True)


class RowFormat:
    """Its separator is random, since a job's name or a node's reason could contain any fixed one."""

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields, self._separator = fields, f"|{secrets.token_hex(8)}|"
        # With no width given, Slurm cuts nothing off.
        self.text = ",".join(f"{field}:{self._separator}" for field in fields)

    def split(self, output: str, program: str) -> dict[str, SlurmRow]:
        """Return the rows by their first field."""
        fields, (*cells, rest) = self._fields, output.split(self._separator)
        if rest.strip() or len(cells) % len(fields):
            raise ValueError(f"{program}'s answer is cut off, or not in the format that was asked for")
        rows = (dict(zip(fields, row, strict=True)) for row in zip(*[iter(cells)] * len(fields), strict=True))
        # The first cell starts with the previous row's newline, or with whatever a wrapper has printed.
        return {(key := row[fields[0]].rpartition("\n")[2]): row | {fields[0]: key} for row in rows}
