"""All the settings together. Commands hold the whole, and give each module its own section."""

import os
from fnmatch import filter as matching
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from rackpulse.config.agent import AgentSettings
from rackpulse.config.alerts import AlertSettings, Receiver
from rackpulse.config.check import CheckSettings
from rackpulse.config.dashboard import DashboardSettings, SqlSettings
from rackpulse.config.drain import DrainSettings
from rackpulse.config.jobs import JobThresholds
from rackpulse.config.kafka import KafkaSettings
from rackpulse.config.labels import RESERVED_NAMES, NodeLabels
from rackpulse.config.mail import MailSettings, OwnerNotices
from rackpulse.config.rates import Rates
from rackpulse.config.retention import RetentionSettings
from rackpulse.config.section import Flag, Label, OptionalFile, Section, must_be
from rackpulse.model.rules import RULES, can_drain
from rackpulse.system.addresses import DEFAULT_CACHE_MB, StoreAddress
from rackpulse.system.errors import RackpulseError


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
    node_labels: Annotated[NodeLabels, must_be('a table of labels, as in rack.r1 = "n[01-32]"')] = {}
    drain: Annotated[DrainSettings, must_be('a table, as in rules = ["xid"]')] = field(
        default_factory=DrainSettings
    )
    mail: Annotated[MailSettings, must_be('a table, as in smtp_host = "localhost"')] = MailSettings()
    owner_notices: Annotated[OwnerNotices, must_be('a table, as in rules = ["job_hang"]')] = field(
        default_factory=OwnerNotices
    )
    rates: Annotated[Rates, must_be("a table, as in per_kwh = 0.2")] = Rates()

    agent: AgentSettings = field(default_factory=AgentSettings)
    kafka: KafkaSettings = KafkaSettings()
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
    dashboard: DashboardSettings = DashboardSettings()
    sql: SqlSettings = SqlSettings()
    check: CheckSettings = CheckSettings()

    def check_names(self) -> None:
        """Refuse a rule or a label that one setting names and no other has, since it would never match."""
        self.alerts.check_rule_names()
        rules = [*RULES, *self.alerts.custom_rules]
        of_nodes = [*filter(can_drain, rules)]
        for pattern in self.drain.rules:
            if not matching(of_nodes, pattern):
                raise RackpulseError(f"drain names the rule {pattern!r}, and none such finds a node's faults")
        if taken := self.node_labels.keys() & set(RESERVED_NAMES):
            raise RackpulseError(f"node_labels cannot have {min(taken)!r}, since every alert has that label")
        if self.owner_notices.rules and not self.mail.smtp_host:
            raise RackpulseError("owner_notices needs a mail server: set smtp_host under [mail]")
        for name, receiver in self.receivers.items():
            if receiver.kind == "mail" and not self.mail.smtp_host:
                raise RackpulseError(f"receiver {name!r} needs a mail server: set smtp_host under [mail]")
            for pattern in receiver.rules:
                if not matching(rules, pattern):
                    raise RackpulseError(
                        f"receiver {name!r} names the rule {pattern!r}, and there is none such"
                    )
            for label, patterns in receiver.labels.items():
                if unknown := [one for one in patterns if not matching(self.node_labels.get(label, ()), one)]:
                    raise RackpulseError(
                        f"receiver {name!r} asks for {label} = {unknown[0]!r}, which is not in node_labels"
                    )
