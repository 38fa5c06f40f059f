"""Telemetry for GPU and HPC clusters.

The public Python interface is `connect` and `rackpulse.model`. Everything else is private.
"""

from __future__ import annotations

from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

__all__ = ["connect"]


def connect(data: str | PathLike[str] | None = None) -> DuckDBPyConnection:
    """Open an in-memory DuckDB connection with the views over the store in the folder `data`.

    Without `data`, the store is the one that the command line would use. Each query sees the rows
    that are stored when it starts, however long the connection has been open.
    """
    # Imported here so that the agent never loads DuckDB.
    from rackpulse.config.loading import load_settings
    from rackpulse.sinks.views.live import connect_live
    from rackpulse.system.paths import refuse_url

    if data is not None:
        refuse_url(data, "the store")
    return connect_live(load_settings().data if data is None else Path(data).expanduser())
