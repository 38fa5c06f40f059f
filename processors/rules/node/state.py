"""What the node rules remember about a node. It is stored in the partition's checkpoint."""

import msgspec

from rackpulse.model.readings.base import Origin
from rackpulse.processors.rules.episodes import Episodes


class Best(msgspec.Struct, array_like=True):
    """The highest value that some hardware has shown, such as a link's rate."""

    value: int = 0
    below_since_us: int | None = None


class GpuHistory(msgspec.Struct):
    device: str | None = None
    job_id: str | None = None
    nvlinks: Best = msgspec.field(default_factory=Best)
    pcie_lanes: Best = msgspec.field(default_factory=Best)
    remap_xid: int | None = None
    """The Xid that reported a pending or failed row remap."""
    new_ecc_errors: int = 0
    """The uncorrected errors since the GPU was first seen that no reset has cleared."""


class PortHistory(msgspec.Struct):
    kind: str
    device: str
    port: int | None
    first_seen_us: int
    up: Best = msgspec.field(default_factory=Best)
    rate_mbps: Best = msgspec.field(default_factory=Best)
    was_up_since_boot: bool = False
    is_out: bool = False
    """Whether it was seen to go down, and has not come back."""
    full: list[str] | None = None
    """The counters that were saturated when the rules last ran."""


class NodeState(msgspec.Struct):
    """A new field needs a default, so that checkpoints of earlier releases still load."""

    ts_us: int = 0
    tick_ms: int = 0
    origin: Origin = "measured"
    jobs: tuple[str, ...] = ()
    left_jobs: dict[str, int] = {}
    """The jobs that left the node most recently, and when."""
    oom_kill_us: int | None = None
    """When the host last counted an OOM kill."""
    episodes: Episodes = msgspec.field(default_factory=Episodes)
    settings_digest: str = ""
    layouts: dict[str, str] = {}
    """By family: the latest values of the columns whose changes trigger a rule, as one text."""
    sources: dict[str, str] = {}
    gpus: dict[str, GpuHistory] = msgspec.field(default_factory=dict, name="cards")
    """By UUID."""
    gpu_count: Best = msgspec.field(default_factory=Best, name="card_count")
    ports: dict[str, PortHistory] = {}
    tallies: dict[str, list[tuple[int, int]]] = {}
    """The recent growth of error counters, as pairs of a start time and an amount."""
    last_action: int = 0
    """The number of the store's latest action when the repairs were last applied."""
