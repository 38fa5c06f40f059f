"""All the settings together. Commands hold the whole, and give each module its own section."""

import fnmatch
import os
from collections.abc import Collection, Iterable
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
from rackpulse.config.section import Flag, OptionalFile, Section, ShortName, must_be
from rackpulse.model.rules import RULES, can_drain
from rackpulse.system.addresses import DEFAULT_CACHE_MB, StoreAddress
from rackpulse.system.errors import RackpulseError

_Megabytes = Annotated[int, must_be("a whole number of megabytes, at least 1", ge=1)]


def default_store() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "rackpulse").expanduser()


class Settings(Section, frozen=True):
    data: Annotated[
        StoreAddress,
        must_be("a folder or s3://BUCKET/PREFIX"),
        Flag("The store: a folder, or s3://BUCKET/PREFIX.", "DIR|URL", "~/.local/share/rackpulse"),
    ] = field(default_factory=default_store)
    cache_mb: _Megabytes = DEFAULT_CACHE_MB
    spool: Annotated[
        Path | None, must_be("a folder"), Flag("The queue of samples, on this node's own disk.", "DIR")
    ] = None
    spool_limit_mb: _Megabytes = 512
    duration: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None,
        must_be("a number of seconds, 0 or more"),
        Flag("Run this long, then finish pending work and exit.", "SECONDS"),
    ] = None
    heartbeat: Annotated[OptionalFile, Flag("Touch this file on progress, for a health check.", "FILE")] = (
        None
    )
    format: Annotated[
        Literal["table", "csv", "json"],
        must_be("table, csv or json"),
        Flag("How to print rows.", "table|csv|json"),
    ] = "table"
    job_thresholds: Annotated[JobThresholds, must_be("a table of numbers, as in low_cpu_pct = 50")] = (
        JobThresholds()
    )
    receivers: Annotated[
        dict[ShortName, Receiver],
        must_be("a table of up to 64 named receivers, as in [receivers.oncall]", max_length=64),
    ] = {}
    node_labels: Annotated[NodeLabels, must_be('a table of labels, as in rack.r1 = "n[01-32]"')] = {}
    drain: Annotated[DrainSettings, must_be('a table, as in rules = ["xid"]')] = DrainSettings()
    mail: Annotated[MailSettings, must_be('a table, as in smtp_host = "localhost"')] = MailSettings()
    owner_notices: Annotated[OwnerNotices, must_be('a table, as in rules = ["job_hang"]')] = OwnerNotices()
    rates: Annotated[Rates, must_be("a table, as in per_kwh = 0.2")] = Rates()

    agent: AgentSettings = field(default_factory=AgentSettings)
    kafka: KafkaSettings = KafkaSettings()
    retention: RetentionSettings = RetentionSettings()
    alerts: AlertSettings = AlertSettings()
    dashboard: DashboardSettings = DashboardSettings()
    sql: SqlSettings = SqlSettings()
    check: CheckSettings = CheckSettings()

    def check_consistency(self) -> None:
        """Refuse settings that clash, or that refer to a rule, label or mail server that does not exist."""
        rules = self.alerts.rule_names
        if taken := self.alerts.custom_rules.keys() & RULES.keys():
            raise RackpulseError(f"the rule {min(taken)!r} has the name of a built-in one")
        for number, silence in enumerate(self.alerts.silences, 1):
            if unknown := _first_unmatched(silence.rules, rules):
                raise RackpulseError(f"silence {number} names the rule {unknown!r}, which does not exist")
        if unknown := _first_unmatched(self.drain.rules, [*filter(can_drain, rules)]):
            raise RackpulseError(f"drain names the rule {unknown!r}, but no such rule finds faults of nodes")
        if taken := self.node_labels.keys() & set(RESERVED_NAMES):
            raise RackpulseError(f"node_labels cannot have {min(taken)!r}, since every alert has that label")
        if self.owner_notices.rules and not self.mail.smtp_host:
            raise RackpulseError("owner_notices needs a mail server: set smtp_host under [mail]")
        for name, receiver in self.receivers.items():
            owner = f"receiver {name!r}"
            if receiver.kind == "mail" and not self.mail.smtp_host:
                raise RackpulseError(f"{owner} needs a mail server: set smtp_host under [mail]")
            if unknown := _first_unmatched(receiver.rules, rules):
                raise RackpulseError(f"{owner} names the rule {unknown!r}, which does not exist")
            for label, patterns in receiver.labels.items():
                if unknown := _first_unmatched(patterns, self.node_labels.get(label, ())):
                    raise RackpulseError(
                        f"{owner} asks for {label} = {unknown!r}, which is not in node_labels"
                    )


def _first_unmatched(patterns: Iterable[str], names: Collection[str]) -> str | None:
    return next((pattern for pattern in patterns if not fnmatch.filter(names, pattern)), None)
