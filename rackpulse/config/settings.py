"""All the settings together. Commands hold the whole, and give each module its own section."""

import os
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings, Receiver
from rackpulse.config.check import CheckSettings
from rackpulse.config.dashboard import DashboardSettings, SqlSettings
from rackpulse.config.jobs import JobThresholds
from rackpulse.config.kafka import KafkaSettings
from rackpulse.config.retention import RetentionSettings
from rackpulse.config.section import Flag, Label, OptionalFile, Section, must_be
from rackpulse.system.addresses import DEFAULT_CACHE_MB, StoreAddress


def default_store() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "rackpulse").expanduser()


class Settings(Section, frozen=True):
    data: Annotated[
        StoreAddress,
        must_be("a folder or s3://BUCKET/PREFIX"),
        Flag("The store: a folder, or s3://BUCKET/PREFIX.", "DIR|URL", "~/.local/share/rackpulse"),
    ] = field(default_factory=default_store)
    cache_mb: Annotated[int, must_be("a whole number of megabytes, at least 1", ge=1)] = DEFAULT_CACHE_MB
    spool: Annotated[
        Path | None, must_be("a folder"), Flag("The spool's folder, on this node's own disk.", "DIR")
    ] = None
    spool_limit_mb: Annotated[int, must_be("a whole number of megabytes, at least 1", ge=1)] = 512
    duration: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None,
        must_be("a number of seconds, 0 or more"),
        Flag("Run this long, then finish pending work and exit.", "SECONDS"),
    ] = None
    heartbeat: Annotated[
        OptionalFile, Flag("A file to touch while work goes on, for health checks.", "FILE")
    ] = None
    format: Annotated[
        Literal["table", "csv", "json"],
        must_be("table, csv or json"),
        Flag("How to print rows.", "table|csv|json"),
    ] = "table"
    job_thresholds: Annotated[JobThresholds, must_be("a table of numbers, as in low_cpu_pct = 50")] = (
        JobThresholds()
    )
    receivers: Annotated[
        dict[Label, Receiver],
        must_be("a table of up to 64 named receivers, as in [receivers.oncall]", max_length=64),
    ] = {}

    agent: AgentSettings = field(default_factory=AgentSettings)
    kafka: KafkaSettings = KafkaSettings()
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
    dashboard: DashboardSettings = DashboardSettings()
    sql: SqlSettings = SqlSettings()
    check: CheckSettings = CheckSettings()
