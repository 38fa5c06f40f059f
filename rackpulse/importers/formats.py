"""The formats that can be imported. Each recognises its own files by their content."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from rackpulse.importers.contents import Contents, ImportOptions, Track, untracked
from rackpulse.importers.fabric import (
    check_json,
    clusterkit_matrix,
    clusterkit_report,
    nccl_log,
    perftest_log,
)
from rackpulse.importers.nvidia import kernel_log, smi_csv, smi_dmon, smi_report
from rackpulse.importers.slurm import sacct, sacct_json
from rackpulse.importers.tacc import raw_files
from rackpulse.importers.text import TextFile, read_files
from rackpulse.system.errors import RackpulseError


class Format(Protocol):
    """An importer: a module with these three members."""

    NAME: str
    """Completes the error message `FILE does not look like ...`."""

    def recognises(self, file: TextFile) -> bool: ...

    def read(self, file: TextFile, options: ImportOptions) -> Contents: ...


FORMATS: tuple[Format, ...] = (
    raw_files,
    sacct_json,
    smi_report,
    check_json,
    smi_dmon,
    kernel_log,
    clusterkit_report,
    clusterkit_matrix,
    nccl_log,
    perftest_log,
    sacct,
    smi_csv,
)
"""The first format that recognises a file reads it, so the least specific comes last."""


def read_all(paths: Sequence[Path], options: ImportOptions, track: Track = untracked) -> list[Contents]:
    return [_format_of(file).read(file, options) for file in read_files(paths, track)]


def _format_of(file: TextFile) -> Format:
    for format in FORMATS:
        if format.recognises(file):
            return format
    *others, last = dict.fromkeys(format.NAME for format in FORMATS)
    raise RackpulseError(f"{file.path} does not look like {', '.join(others)} or {last}")
