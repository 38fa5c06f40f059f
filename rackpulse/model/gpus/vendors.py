"""Tells a GPU's vendor from its UUID, which every reading, event and alert carries."""

AMD_PREFIX = "AMD-"


def is_amd(uuid: str | None) -> bool:
    return uuid is not None and uuid.startswith(AMD_PREFIX)


def partition_uuid(gpu_uuid: str, number: int) -> str:
    """AMD's partitions all have their GPU's id, so their number tells them apart."""
    return f"{gpu_uuid}/{number}"


def is_whole_gpu(uuid: str) -> bool:
    """Whether it names a GPU, and not a MIG device or a partition."""
    return uuid.startswith(("GPU-", AMD_PREFIX)) and "/" not in uuid


def link_name(uuid: str | None) -> str:
    """What the GPU's vendor calls a link between two GPUs."""
    return "XGMI link" if is_amd(uuid) else "NVLink"
