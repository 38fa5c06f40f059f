"""How the devices of each family are labelled and selected in SQL."""

from typing import NamedTuple

from rackpulse.model import catalogue


class DeviceNaming(NamedTuple):
    noun: str
    label: str
    """SQL for a device's name within its node."""
    names: tuple[str, ...]
    """SQL for each name that a filter may select a device by."""
    example: str
    kind: str | None = None
    """The column that separates different kinds of device, if the family has several."""
    kinds: tuple[str, ...] = ()


_PORT = "concat_ws(':', device, nullif(port, 1))"
_INSTANCE = "concat('GPU ', device, ' instance ', gpu_instance)"
_SENSOR = "concat(coalesce(label, sensor), ' (', device, ')')"


def _named_by(noun: str, column: str, example: str) -> DeviceNaming:
    return DeviceNaming(noun, column, (column,), example)


DEVICES = {
    catalogue.GPU: DeviceNaming("GPU", "'GPU ' || coalesce(device, uuid)", ("device", "uuid"), "0,1"),
    catalogue.NIC: DeviceNaming(
        "port", _PORT, ("device", "device || ':' || port"), "mlx5_*", kind="kind", kinds=("rdma", "netdev")
    ),
    catalogue.MIG: DeviceNaming("instance", _INSTANCE, ("device", "uuid", "profile"), "0,1"),
    catalogue.GPU_PROCESS: DeviceNaming(
        "process", "concat_ws(' ', name, pid, 'on GPU ' || device)", ("device", "uuid", "name"), "python*"
    ),
    catalogue.DISK: _named_by("disk", "device", "nvme*"),
    catalogue.FILESYSTEM: _named_by("file system", "mount", "/tmp"),
    catalogue.SENSOR: DeviceNaming(
        "sensor",
        _SENSOR,
        ("label", "sensor", "device"),
        "Package*",
        kind="role",
        kinds=("inlet", "cpu", "other"),
    ),
    catalogue.PROCESS: DeviceNaming(
        "process group", "concat(name, ' ', pgid)", ("name", "pgid::VARCHAR"), "python*"
    ),
    catalogue.INFERENCE: _named_by("server", "server", "chat"),
    catalogue.SOURCE: _named_by("source", "source", "gpu"),
    catalogue.LUSTRE: _named_by("file system", "filesystem", "scratch"),
    catalogue.PERF: DeviceNaming("socket", "'socket ' || socket", ("socket::VARCHAR",), "0"),
}
"""Families that are not listed have one row for each node, or for each job on a node."""
