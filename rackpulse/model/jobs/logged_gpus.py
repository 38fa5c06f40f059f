"""What an imported GPU log says about one GPU during one run of a job."""

import msgspec


class LoggedGpu(msgspec.Struct, frozen=True):
    """A list of these is stored as JSON in `job_records.logged_gpus`, so fields are only added."""

    node: str
    device: str
    uuid: str
    logged_s: float
    """How much of the run the log covers."""
    busy_s: float
    mem_peak_bytes: int | None
    mem_total_bytes: int | None
    energy_j: float | None
    samples: int = 0
    """How many of the log's readings these sums are made from."""


def decode_logged_gpus(stored: str | None) -> list[LoggedGpu]:
    return msgspec.json.decode(stored or "[]", type=list[LoggedGpu])
