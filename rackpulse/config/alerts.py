"""The settings that shape alerts: thresholds, custom rules, silences and expected hardware."""

import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, field

from rackpulse.config.mail import require_addresses
from rackpulse.config.section import Amount, Pattern, Percent, Section, TomlTable, must_be
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.readings.base import Severity
from rackpulse.model.rules import RULES

Seconds = Annotated[float, Meta(ge=0, le=30 * 86_400)]
Line = Annotated[str, Meta(max_length=500)]
RuleName = Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_-]{0,63}\Z")]


class AlertThresholds(TomlTable, frozen=True):
    resolve_after_s: Seconds = 120
    quiet_after_s: Seconds = 600
    xid_quiet_s: Seconds = 1200
    forget_after_days: Annotated[float, Meta(gt=0, le=3650)] = 7
    gpu_missing_s: Seconds = 60
    nvml_stalled_s: Seconds = 30
    thermal_s: Seconds = 60
    power_brake_s: Seconds = 10
    narrow_link_s: Seconds = 30
    pcie_replays_per_gt: Amount = 0.06
    nvlink_crc_errors_per_s: Amount = 100
    port_down_s: Seconds = 60
    boot_s: Seconds = 240
    port_flaps: Amount = 3
    symbol_errors_per_h: Amount = 120
    link_recoveries_per_min: Amount = 5
    bad_packets_per_s: Amount = 10
    discards_per_s: Amount = 100
    ack_timeouts_per_s: Amount = 1
    disk_full_pct: Percent = 90
    disk_critical_pct: Percent = 98
    silent_s: Seconds = 60
    reboot_s: Seconds = 600
    outage_nodes: Annotated[int, Meta(ge=2)] = 3
    clock_skew_s: Annotated[float, Meta(ge=15, le=1e9)] = 30
    backlog_s: Annotated[float, Meta(ge=60, le=1e9)] = 300
    dead_letters: Annotated[int, Meta(ge=1)] = 10
    hang_s: Seconds = 120
    hang_power_pct: Percent = 35
    flat_traffic_mbps: Amount = 40
    longest_pause_s: Seconds = 900
    straggler_s: Seconds = 80
    straggler_pct: Annotated[float, Meta(ge=1, le=100)] = 6
    idle_gpus_s: Seconds = 900

    @property
    def forget_after_s(self) -> float:
        return self.forget_after_days * 86_400


class CustomRule(TomlTable, frozen=True):
    view: str
    condition: Annotated[str, Meta(min_length=1, max_length=4000)]
    duration_s: Seconds = 0
    severity: Severity = "warning"
    summary: Line = ""
    action: Line = ""
    window_s: Annotated[float, Meta(ge=10, le=3600)] | None = None
    """If set, the condition holds aggregates, which are taken over each device's last `window_s`."""

    def __post_init__(self) -> None:
        if self.view not in (views := [*(family.name for family in FAMILIES), "logs"]):
            raise ValueError(f"its view must be one of {', '.join(views)}")

    @property
    def needs_history(self) -> bool:
        """Whether it is run on stored rows by the leader, and not on each sample as it arrives."""
        return self.view == "logs" or self.window_s is not None


class SilenceSettings(TomlTable, frozen=True):
    """Keeps matching alerts from being delivered. A field that is left out matches every alert."""

    nodes: Pattern = "*"
    rules: tuple[Pattern, ...] = ("*",)
    since: Annotated[datetime, Meta(tz=True)] | None = None
    until: Annotated[datetime, Meta(tz=True)] | None = None
    reason: Line = ""

    def __post_init__(self) -> None:
        if self.since and self.until and self.since >= self.until:
            raise ValueError("it ends before it starts")
        if (self.nodes, self.rules, self.until) == ("*", ("*",), None):
            raise ValueError("it would silence everything for ever; give it nodes, rules or until")


class ExpectedHardware(TomlTable, frozen=True):
    """The hardware that some nodes should have, even if it was never seen on them."""

    nodes: Pattern = "*"
    gpus: Annotated[int, Meta(ge=0, le=1024)] | None = None
    pcie_width: Annotated[int, Meta(ge=1, le=64)] | None = None
    """The number of PCIe lanes that each GPU should have."""
    ports: tuple[Pattern, ...] = ()
    rate_gbps: Amount | None = None

    def __post_init__(self) -> None:
        if self.rate_gbps and not self.ports:
            raise ValueError("rate_gbps needs the ports that should have it")


class Receiver(TomlTable, frozen=True):
    """Where `notify` delivers alerts. The URL and headers may hold secrets, so no error quotes them."""

    kind: Literal["alertmanager", "slack", "webhook", "mail"]
    url: str = ""
    least_severity: Severity = "warning"
    headers: dict[str, str] = {}
    rules: Annotated[tuple[Pattern, ...], Meta(min_length=1)] = ("*",)
    labels: dict[str, Annotated[tuple[Pattern, ...], Meta(min_length=1)]] = {}
    """An alert is delivered if one of its nodes has, for each of these labels, one of its values."""
    to: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.kind == "mail":
            if self.url or self.headers or not self.to:
                raise ValueError('it needs to = ["ADDRESS"], and takes its server from [mail], not a url')
            require_addresses("to", *self.to)
        elif self.to:
            raise ValueError("only a receiver of kind mail has `to`")
        elif not re.fullmatch(r"https?://[^\s/]+(/\S*)?", self.url):
            raise ValueError("its url must be http:// or https:// and a host, without spaces")
        for name, value in self.headers.items():
            if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
                raise ValueError("a header's name must be letters, digits, - and _")
            if not re.fullmatch(r"[!-~]([ -~]*[!-~])?", value):
                raise ValueError(f"its header {name} must be one line of ASCII, without spaces around it")


class AlertSettings(Section, frozen=True):
    thresholds: Annotated[AlertThresholds, must_be("a table of numbers, as in disk_full_pct = 95")] = field(
        default=AlertThresholds(), name="alert_thresholds"
    )
    custom_rules: Annotated[
        dict[RuleName, CustomRule],
        must_be("a table of up to 100 named rules, as in [alert_rules.hot_gpu]", max_length=100),
    ] = field(default_factory=dict, name="alert_rules")
    silences: Annotated[
        tuple[SilenceSettings, ...], must_be("a list of up to 1000 [[silences]] tables", max_length=1000)
    ] = ()
    expected: Annotated[
        tuple[ExpectedHardware, ...], must_be("a list of up to 1000 [[expected]] tables", max_length=1000)
    ] = ()

    @property
    def rule_names(self) -> list[str]:
        """The names of the built-in rules and the custom ones."""
        return [*RULES, *self.custom_rules]
