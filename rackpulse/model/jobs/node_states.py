"""What the scheduler says about its nodes, and about the jobs that wait for them."""

import msgspec

from rackpulse.model.readings.base import LongText, Name, Quantity, Str, TimestampUs

DRAINING, DRAINED, DOWN, POWERED_DOWN, UNKNOWN = "draining", "drained", "down", "powered down", "unknown"
IN_SERVICE = ("idle", "mixed", "allocated", "reserved", POWERED_DOWN)
OUT_OF_SERVICE = (DRAINING, DRAINED, DOWN)
OUR_PREFIX = "rackpulse: "
"""A drain is ours for as long as its reason starts with this."""
NOT_RESPONDING = "Not responding"
"""The reason of a node that its scheduler has lost."""
HEALTH_LOG = "health"
"""The log in which an agent answers a request for its node's health."""
SWITCHED_OFF = "powered.down|powering_"
"""A regular expression for the `scheduler_state` of a node that is off, whether drained or not."""
REPEAT_S = 3600
"""How often the poller sends everything again, changed or not."""
STATE_HOLDS_S = 2 * REPEAT_S + 600
"""How long a record is believed if it is not resent."""


class NodeStateRecord(msgspec.Struct, omit_defaults=True):
    node: Name
    state: Name
    """One of `IN_SERVICE` or `OUT_OF_SERVICE`, or `UNKNOWN`."""
    scheduler_state: Name
    """In the scheduler's own words, such as `idle+drain`."""
    reason: LongText | None = None
    reason_by: Str = None
    reason_us: TimestampUs | None = None
    may_have_returned: bool = False
    """Whether its previous state was out of service or unknown, so that queries can find returns quickly."""
    scheduler: Name = "slurm"
    """Each scheduler's nodes have their own limits on draining."""


class PendingJob(msgspec.Struct, omit_defaults=True):
    listed_us: TimestampUs
    """When the poller last began to send the whole queue. Records of earlier lists no longer count."""
    job_id: Str = None
    """None in the record that only begins a list, which may be empty."""
    is_waiting: bool = False
    name: Str = None
    user: Str = None
    account: Str = None
    partition: Str = None
    qos: Str = None
    reason: Str = None
    submitted_us: TimestampUs | None = None
    nodes: Quantity = None
    cores: Quantity = None
    gpus: Quantity = None
    time_limit_s: Quantity = None
