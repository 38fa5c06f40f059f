"""The settings that the pages and the API use, one section at a time."""

from rackpulse.config.jobs import JobThresholds
from rackpulse.config.labels import NodeLabels
from rackpulse.config.loading import load_settings
from rackpulse.sql_sandbox.protocol import QueryLimits
from rackpulse.system.addresses import StoreAddress

_KEYS = "data cache_mb job_thresholds node_labels alert_rules sql_seconds sql_memory_mb sql_rows"
VARIABLES = [f"RACKPULSE_{key.upper()}" for key in _KEYS.split()]
"""The only settings that the server leaves in its environment. None of them is a secret."""


def store_address() -> StoreAddress:
    return load_settings().data


def job_thresholds() -> JobThresholds:
    return load_settings().job_thresholds


def node_labels() -> NodeLabels:
    return load_settings().node_labels


def query_limits() -> QueryLimits:
    sql = load_settings().sql
    return QueryLimits(sql.seconds, sql.memory_mb, sql.rows)
