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
    """Open an in-memory DuckDB connection with the views over the store at `data`.

    That is a folder, or s3://BUCKET/PREFIX. Without `data`, the store is the one that the command line
    would use. Each query sees the rows that are stored when it starts, however long the connection has been
    open.
    """
    # Imported here so that the agent never loads DuckDB.
    from rackpulse.config.loading import load_settings
    from rackpulse.sinks.views.live import connect_live
    from rackpulse.system.addresses import is_bucket_url, refuse_url

    if data is None or (isinstance(data, str) and is_bucket_url(data)):
        return connect_live(load_settings(flags={"data": data}).data)
    refuse_url(data, "the store", "a folder, or s3://BUCKET/PREFIX as a str")
    return connect_live(Path(data).expanduser())
