"""What `rackpulse status` measures. The names are public, as its rows and as Prometheus metrics."""

from typing import Literal, NamedTuple, get_args

Part = Literal["lag", "progress", "nodes", "drops", "dead_letters", "tasks", "store", "spool"]
PARTS: tuple[Part, ...] = get_args(Part)


class Measure(NamedTuple):
    part: Part
    name: str
    meaning: str
    label: str | None = None
    """What the subjects of its figures are, such as "partition"."""
    is_metric: bool = True
    """Whether Prometheus gets it. A measure with many subjects would make too many series."""


KAFKA_UP = Measure("lag", "kafka_up", "Whether Kafka answers.")
LAG = Measure("lag", "lag_messages", "Messages that wait to be stored, in all partitions.")
PARTITION_LAG = Measure("lag", "partition_lag_messages", "Messages that wait to be stored.", "partition")
PROGRESS = Measure("progress", "last_progress_timestamp_seconds", "When a processor last saved a checkpoint.")
NODES = Measure("nodes", "nodes", "Nodes that are neither imported nor retired.")
SILENT = Measure("nodes", "silent_nodes", "Nodes whose last sample is far from the store's newest.")
SILENT_NODE = Measure("nodes", "last_seen_timestamp_seconds", "A silent node's last sample.", "node", False)
CLASHING = Measure(
    "nodes", "name_clashes", "Agents that use another's node name, or began to within an hour."
)
OVERFLOWING = Measure(
    "nodes", "nodes_with_too_many_devices", "Nodes that had devices refused within an hour."
)
LOST = Measure("drops", "lost_samples", "Samples that are missing between two stored ones.")
"""This is a gauge, since lost samples can still arrive through another stream."""
LOST_OF_NODE = Measure("drops", "node_lost_samples", "Samples that one node lost.", "node", False)
EARLIER = Measure("drops", "samples_before_store", "Samples from before the first that each spool delivered.")
EXPIRED = Measure("drops", "expired_messages_total", "Messages that left Kafka or the spool unread.")
DEAD_LETTERS = Measure("dead_letters", "dead_letters_total", "Messages that processors refused.")
FAILING = Measure("tasks", "failing_tasks", "Rules and maintenance tasks that fail in some processor.")
FAILING_TASK = Measure("tasks", "failing_since_timestamp_seconds", "When it began to fail.", "task", False)
STORE_BYTES = Measure("store", "store_bytes", "Size of the store's files.", "tier")
STORE_FILES = Measure("store", "store_files", "Number of the store's files.", "tier")
STORE_FREE = Measure("store", "store_free_bytes", "Free space on the store's filesystem.")
STORE_ASIDE = Measure("store", "store_set_aside_files", "Damaged files that were set aside in the store.")
STORE_ASIDE_FILE = Measure("store", "set_aside_timestamp_seconds", "When it was set aside.", "path", False)
DAMAGED = Measure("store", "store_unreadable_files", "Parquet files that are missing or damaged.")
DAMAGED_FILE = Measure("store", "unreadable_file", "A file whose rows queries leave out.", "path", False)
UNKNOWN_RETENTION = Measure("store", "tiers_without_retention", "Tiers that never expire.", is_metric=False)
STANDBY = Measure("store", "standby", "Whether the store is a copy that stands by.", is_metric=False)
AGENT_UP = Measure("spool", "agent_up", "Whether an agent runs on this machine's spool.")
WAITING = Measure("spool", "spool_waiting_messages", "Messages in this machine's spool.")
DROPPED = Measure("spool", "spool_dropped_messages_total", "Messages that the spool dropped when full.")
SPOOL_FREE = Measure("spool", "spool_free_bytes", "Free space on the spool's filesystem.")
SPOOL_ASIDE = Measure("spool", "spool_set_aside_files", "Damaged files that were set aside by the spool.")
SPOOL_ASIDE_FILE = STORE_ASIDE_FILE._replace(part="spool")

OF_STORE = (LAG, PROGRESS, SILENT, LOST, DEAD_LETTERS, FAILING, STORE_BYTES)
"""These are reported as unknown when the store cannot be read."""
