"""Every setting, with its type, limits and default."""

import math
import os
import socket
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta

from rackpulse.config.alerts import (
    AlertThresholds,
    Amount,
    Expected,
    OwnRule,
    Pattern,
    Percent,
    Receiver,
    RuleName,
    Silence,
)
from rackpulse.model.messages import NodeName

PREFIX = "RACKPULSE_"
_LOGIN_SECRETS = ("login_token", "oidc_client_secret")
_KAFKA_SECRETS = ("kafka_password",)
SECRETS = (*_LOGIN_SECRETS, *_KAFKA_SECRETS)
"""No flag sets them and no message quotes them."""


def _default_store() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "rackpulse").expanduser()


SourceName = Literal[
    "cpu",
    "gpu",
    "rdma",
    "netdev",
    "job",
    "perf",
    "lustre",
    "kernel_log",
    "disk",
    "filesystem",
    "sensor",
    "bmc",
    "process",
    "inference",
    "log_files",
    "inventory",
    "slurm",
]
SOURCE_NAMES: tuple[SourceName, ...] = get_args(SourceName)
Label = Annotated[str, Meta(min_length=1, max_length=64)]
MetricName = Annotated[str, Meta(pattern=r"\A[a-zA-Z_:][a-zA-Z0-9_:]*\Z")]
MOST_DAYS = 36_500
Days = Annotated[int, Meta(ge=1, le=MOST_DAYS)]
_GivenDays = Annotated[Days | None, Meta(description=f"a whole number of days, from 1 to {MOST_DAYS}")]
"""Without one, the store keeps the retention that it remembers."""
Word = Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]
EmailPattern = Annotated[str, Meta(pattern=r"\A[^\s@,]+@[^\s@,]+\Z")]
_ORIGIN = r"https?://(\[[0-9a-fA-F:]+\]|[a-zA-Z0-9_.-]+)(:[0-9]{1,5})?"
Origin = Annotated[str, Meta(pattern=rf"\A{_ORIGIN}/?\Z")]
Url = Annotated[str, Meta(pattern=rf"\A{_ORIGIN}(/[!-~]*)?\Z")]


class InferenceServer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[^\s/@]+(/\S*)?\Z")]
    waiting: MetricName = "vllm:num_requests_waiting"
    running: MetricName = "vllm:num_requests_running"


class JobThresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    least_runtime_s: Amount = 300
    least_measured_pct: Percent = 80
    idle_gpu_pct: Percent = 1
    low_gpu_pct: Percent = 15
    idle_node_cores: Amount = 0.05
    serial_least_cores: Amount = 0.85
    serial_most_cores: Amount = 1.1
    low_cpu_pct: Percent = 65
    low_memory_pct: Percent = 70
    least_unused_memory_gib: Amount = 1
    memory_margin_pct: Amount = 20
    low_time_pct: Percent = 10
    time_margin_pct: Amount = 100
    imbalance_pct: Percent = 25
    least_imbalance_points: Percent = 15
    metadata_ops_per_s: Amount = 5000


class CheckThresholds(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    node_bandwidth_pct: Percent = 3
    pair_bandwidth_pct: Percent = 7
    node_latency_pct: Amount = 50
    pair_latency_pct: Amount = 100
    tcp_bandwidth_slack_pct: Percent = 3
    tcp_latency_slack_us: Amount = 100
    noise_pct: Percent = 10
    link_pct: Percent = 80
    since_last_pct: Percent = 10
    ahead_pct: Amount = 15


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Each field is a key of the file and, in capitals, a variable. Descriptions complete "must be"."""

    data: Annotated[Path, Meta(description="a folder")] = msgspec.field(default_factory=_default_store)
    spool: Annotated[Path | None, Meta(description="a folder")] = None
    spool_limit_mb: Annotated[int, Meta(ge=1, description="a whole number of megabytes, at least 1")] = 512
    kafka: Annotated[str | None, Meta(description="HOST:PORT, or several joined by commas")] = None
    kafka_tls: Annotated[bool, Meta(description="true or false")] = False
    kafka_ca_file: Annotated[Path | None, Meta(description="a file")] = None
    kafka_cert_file: Annotated[Path | None, Meta(description="a file")] = None
    kafka_key_file: Annotated[Path | None, Meta(description="a file")] = None
    kafka_sasl: Annotated[
        Literal["SCRAM-SHA-512", "SCRAM-SHA-256", "PLAIN"],
        Meta(description="SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN"),
    ] = "SCRAM-SHA-512"
    kafka_user: Annotated[str | None, Meta(description="text")] = None
    kafka_password: Annotated[str | None, Meta(description="text")] = None
    kafka_password_file: Annotated[Path | None, Meta(description="a file")] = None
    partitions: Annotated[int, Meta(ge=1, le=10_000, description="a whole number from 1 to 10000")] = 12
    node: Annotated[NodeName, Meta(description="a name of 1 to 255 printable characters")] = msgspec.field(
        default_factory=lambda: socket.gethostname().partition(".")[0]
    )
    root: Annotated[Path, Meta(description="a folder")] = Path("/")
    interval: Annotated[float, Meta(ge=0.05, le=3600, description="a number of seconds, 0.05 to 3600")] = 1.0
    duration: Annotated[
        Annotated[float, Meta(ge=0, le=1e9)] | None, Meta(description="a number of seconds, 0 or more")
    ] = None
    heartbeat: Annotated[Path | None, Meta(description="a file")] = None
    address: Annotated[str, Meta(min_length=1, description="an IP address or host name")] = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535, description="a whole number from 1 to 65535")] = 8501
    allowed_hosts: Annotated[str, Meta(description="host names joined by commas")] = ""
    public_url: Annotated[
        Origin | None, Meta(description="a URL without a path, as in https://rackpulse.example.org")
    ] = None
    tls_cert_file: Annotated[Path | None, Meta(description="a file")] = None
    tls_key_file: Annotated[Path | None, Meta(description="a file")] = None
    no_login: Annotated[bool, Meta(description="true or false")] = False
    login_token: Annotated[str | None, Meta(description="text")] = None
    login_token_file: Annotated[Path | None, Meta(description="a file")] = None
    login_hours: Annotated[
        float, Meta(gt=0, le=720, description="a number of hours, above 0 and up to 720")
    ] = 24.0
    oidc_issuer: Annotated[Url | None, Meta(description="a URL, as in https://accounts.google.com")] = None
    oidc_client_id: Annotated[Word | None, Meta(description="text without spaces")] = None
    oidc_client_secret: Annotated[str | None, Meta(description="text")] = None
    oidc_client_secret_file: Annotated[Path | None, Meta(description="a file")] = None
    oidc_allowed_emails: Annotated[
        tuple[EmailPattern, ...], Meta(description='a list of addresses or patterns, as in ["*@example.org"]')
    ] = ()
    oidc_allowed_groups: Annotated[
        tuple[Pattern, ...], Meta(description='a list of names, as in ["hpc-ops"]')
    ] = ()
    oidc_groups_claim: Annotated[Word, Meta(description="the name of a claim")] = "groups"
    oidc_extra_scopes: Annotated[
        tuple[Word, ...], Meta(description='a list of scopes, as in ["groups"]')
    ] = ()
    sql_seconds: Annotated[float, Meta(ge=1, le=3600, description="a number of seconds, 1 to 3600")] = 30.0
    sql_memory_mb: Annotated[int, Meta(ge=512, description="a whole number of megabytes, at least 512")] = (
        2048
    )
    sql_rows: Annotated[int, Meta(ge=1, le=10**7, description="a whole number from 1 to 10000000")] = 100_000
    slow_interval: Annotated[
        float, Meta(ge=0.05, le=3600, description="a number of seconds, 0.05 to 3600")
    ] = 10.0
    exclude_sources: Annotated[
        tuple[SourceName, ...], Meta(description="a list of names among " + ", ".join(SOURCE_NAMES))
    ] = ()
    exclude_devices: Annotated[
        tuple[Pattern, ...], Meta(description='a list of names or patterns, as in ["veth*"]')
    ] = ()
    fabrics: Annotated[
        dict[Label, tuple[Pattern, ...]],
        Meta(description='a table of lists of subnets or patterns, as in compute = ["mlx5_*"]'),
    ] = {}
    inference_servers: Annotated[
        dict[Label, InferenceServer],
        Meta(
            max_length=64,
            description="a table of up to 64 servers, as in chat.url = 'http://127.0.0.1:8000/metrics'",
        ),
    ] = {}
    log_files: Annotated[tuple[Path, ...], Meta(description="a list of files or patterns")] = ()
    keep_raw_days: _GivenDays = None
    keep_minutes_days: _GivenDays = None
    keep_logs_days: _GivenDays = None
    slurm: Annotated[bool, Meta(description="true or false")] = False
    slurm_interval: Annotated[float, Meta(ge=1, le=3600, description="a number of seconds, 1 to 3600")] = 30.0
    job_thresholds: Annotated[
        JobThresholds, Meta(description="a table of numbers, as in low_cpu_pct = 50")
    ] = JobThresholds()
    alert_thresholds: Annotated[
        AlertThresholds, Meta(description="a table of numbers, as in disk_full_pct = 95")
    ] = AlertThresholds()
    alert_rules: Annotated[
        dict[RuleName, OwnRule],
        Meta(max_length=100, description="a table of up to 100 named rules, as in [alert_rules.hot_gpu]"),
    ] = {}
    silences: Annotated[
        tuple[Silence, ...], Meta(max_length=1000, description="a list of up to 1000 [[silences]] tables")
    ] = ()
    expected: Annotated[
        tuple[Expected, ...], Meta(max_length=1000, description="a list of up to 1000 [[expected]] tables")
    ] = ()
    receivers: Annotated[
        dict[Label, Receiver],
        Meta(max_length=64, description="a table of up to 64 named receivers, as in [receivers.oncall]"),
    ] = {}
    check_launcher: Annotated[
        str, Meta(description="srun, ssh, or a command in which {node} is the node")
    ] = ""
    check_worker: Annotated[str, Meta(description="the command that runs rackpulse on a node")] = ""
    check_method: Annotated[Literal["auto", "rdma", "tcp"], Meta(description="auto, rdma or tcp")] = "auto"
    check_network: Annotated[str, Meta(description="a subnet, or an interface's name or pattern")] = ""
    check_port: Annotated[int, Meta(ge=0, le=65535, description="a whole number from 0 to 65535")] = 0
    check_seconds: Annotated[float, Meta(ge=0.1, le=600, description="a number of seconds, 0.1 to 600")] = 1.0
    check_patience_s: Annotated[float, Meta(ge=1, le=3600, description="a number of seconds, 1 to 3600")] = (
        30.0
    )
    check_link_gbps: Annotated[
        Annotated[float, Meta(gt=0, le=1e6)] | None, Meta(description="a rate in Gb/s, above 0")
    ] = None
    check_perftest_options: Annotated[
        tuple[Pattern, ...], Meta(description='a list of words, as in ["--gid-index=3"]')
    ] = ()
    check_thresholds: Annotated[
        CheckThresholds, Meta(description="a table of numbers, as in node_bandwidth_pct = 5")
    ] = CheckThresholds()
    format: Annotated[Literal["table", "csv", "json"], Meta(description="table, csv or json")] = "table"

    @property
    def tick_ms(self) -> int:
        return round(self.interval * 1000)

    @property
    def slow_tick_ms(self) -> int:
        """The slow interval, rounded up to whole ticks."""
        return math.ceil(round(self.slow_interval * 1000) / self.tick_ms) * self.tick_ms

    def excludes(self, *device_names: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.exclude_devices for name in device_names)

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        shown = msgspec.structs.asdict(self)
        return list((shown | {name: "…" for name in SECRETS if shown[name] is not None}).items())

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self.__rich_repr__())})"

    def as_environment(self, *, with_login: bool = False, with_kafka: bool = False) -> dict[str, str]:
        """The variables that give a child process these settings; secrets only if asked."""
        withheld = (*(() if with_login else _LOGIN_SECRETS), *(() if with_kafka else _KAFKA_SECRETS))
        return {
            PREFIX + name.upper(): _as_text(value)
            for name, value in msgspec.structs.asdict(self).items()
            if value is not None and name not in withheld
        }


def _as_text(value: object) -> str:
    is_nested = isinstance(value, tuple | dict | msgspec.Struct)
    return msgspec.json.encode(value, enc_hook=str).decode() if is_nested else str(value)
