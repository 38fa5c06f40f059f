"""What Slurm's controller or accounting says about one run of a job."""

from typing import Annotated

import msgspec

from rackpulse.model.readings.base import Moment, Name, Str

NODE_LIST_BYTES = 32 * 1024
UNFINISHED_STATES = ("RUNNING", "SUSPENDED", "CONFIGURING", "RESIZING", "SIGNALING", "STOPPED")
"""In any other state, a run that has started holds no nodes for long."""
REPEAT_UNFINISHED_S = 3600
"""The poller repeats an unfinished run's record so often, to show that it still holds."""

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)] | None


class JobRecord(msgspec.Struct, omit_defaults=True):
    """Fields travel and are stored by name, so any may be added. None is unknown, or unlimited."""

    job_id: Name
    """The raw id, which the nodes see too."""
    started_us: Moment
    state: Name
    """As Slurm spells it, without `by 1234`. `UNKNOWN` for a run that left the queue unseen."""
    run: _Number = None
    """How often the job was requeued before."""
    alias: Str = None
    """The id that its user knows, where that is another: `123_4` or `123+1`."""
    name: Str = None
    user: Str = None
    account: Str = None
    partition: Str = None
    submitted_us: Moment | None = None
    ended_us: Moment | None = None
    exit_code: Str = None
    """Status and signal, as `0:9`."""
    nodes: _Number = None
    node_list: Annotated[str, msgspec.Meta(max_length=NODE_LIST_BYTES)] | None = None
    cores: _Number = None
    gpus: _Number = None
    mem_limit_bytes: _Number = None
    """On all nodes together, as are the cores and GPUs."""
    time_limit_s: _Number = None
    cpu_time_us: _Number = None
    """By Slurm's accounting, once the run has ended."""
    mem_peak_bytes: _Number = None
    """The largest step's memory on all nodes together, by Slurm's accounting."""
    suspended_s: _Number = None
