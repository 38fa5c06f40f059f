"""Tells a GPU's vendor from its UUID, which every reading, event and alert carries."""

AMD_PREFIX = "AMD-"


def is_amd(uuid: str | None) -> bool:
    return uuid is not None and uuid.startswith(AMD_PREFIX)


def partition_uuid(card_uuid: str, number: int) -> str:
    """AMD's partitions all have their card's id, so their number tells them apart."""
    return f"{card_uuid}/{number}"


def is_whole_card(uuid: str) -> bool:
    """Whether it names a card, and not a MIG device or a partition."""
    return uuid.startswith(("GPU-", AMD_PREFIX)) and "/" not in uuid


def link_name(uuid: str | None) -> str:
    """What the card's vendor calls a link between two cards."""
    return "XGMI link" if is_amd(uuid) else "NVLink"
