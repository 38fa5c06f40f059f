"""The settings that say what the agent samples, and how often."""

import math
import socket
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from rackpulse.config.section import (
    Flag,
    NonEmpty,
    Pattern,
    Period,
    Section,
    ShortName,
    Switch,
    TomlTable,
    must_be,
)
from rackpulse.model.sample import NodeName
from rackpulse.system.listening import LISTEN_ADDRESS

_MetricName = Annotated[str, Meta(pattern=r"\A[a-zA-Z_:][a-zA-Z0-9_:]*\Z")]
_Interval = Annotated[float, must_be("a number of seconds, 0.05 to 3600", ge=0.05, le=3600)]


class InferenceServer(TomlTable, frozen=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[^\s/@]+(/\S*)?\Z")]
    waiting: _MetricName = "vllm:num_requests_waiting"
    running: _MetricName = "vllm:num_requests_running"


class AgentSettings(Section, frozen=True):
    node: Annotated[
        NodeName,
        must_be("a name of 1 to 255 printable characters"),
        Flag("This node's name.", "NAME", "the short host name"),
    ] = field(default_factory=lambda: socket.gethostname().partition(".")[0])
    root: Annotated[
        Path, must_be("a folder"), Flag("Where the host's proc, sys and dev/kmsg are.", "DIR")
    ] = Path("/")
    interval: Annotated[_Interval, Flag("Time between samples.", "SECONDS")] = 1.0
    slow_interval: _Interval = 10.0
    # The agent checks these names against its list of collectors.
    exclude_sources: Annotated[tuple[ShortName, ...], must_be('a list of sources, as in ["bmc"]')] = ()
    exclude_devices: Annotated[
        tuple[Pattern, ...], must_be('a list of names or patterns, as in ["veth*"]')
    ] = ()
    fabrics: Annotated[
        dict[ShortName, tuple[Pattern, ...]],
        must_be('a table of lists of subnets or patterns, as in compute = ["mlx5_*"]'),
    ] = {}
    inference_servers: Annotated[
        dict[ShortName, InferenceServer],
        must_be(
            "a table of up to 64 servers, as in chat.url = 'http://127.0.0.1:8000/metrics'", max_length=64
        ),
    ] = {}
    log_files: Annotated[tuple[Path, ...], must_be("a list of files or patterns")] = ()
    kernel_log_words: Annotated[tuple[NonEmpty, ...], must_be('a list of texts, as in ["LustreError"]')] = (
        "LustreError",
        "LNetError",
    )
    slurm: Annotated[Switch, Flag("Also poll Slurm for all jobs and nodes. Set it on one agent.")] = False
    slurm_interval: Period = 30.0
    kubernetes: Annotated[Switch, Flag("Use Kubernetes, through KUBECONFIG or the service account.")] = False
    kubelet_socket: Annotated[Path, must_be("a file")] = Path("/var/lib/kubelet/pod-resources/kubelet.sock")
    kubernetes_user_label: Annotated[NonEmpty | None, must_be("the name of a pod's label")] = None
    metrics: Annotated[
        Annotated[str, Meta(pattern=LISTEN_ADDRESS)] | None,
        must_be('an address to listen on, as in "0.0.0.0:9400"'),
        Flag("Serve /metrics as dcgm-exporter does. A port alone is on 127.0.0.1.", "[HOST:]PORT"),
    ] = None

    @property
    def tick_ms(self) -> int:
        return round(self.interval * 1000)

    @property
    def slow_tick_ms(self) -> int:
        """The slow interval, rounded up to whole ticks."""
        return math.ceil(round(self.slow_interval * 1000) / self.tick_ms) * self.tick_ms

    def excludes(self, *device_names: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in self.exclude_devices for name in device_names)
