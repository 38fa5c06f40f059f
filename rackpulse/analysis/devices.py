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


def _named_by_keys(family: catalogue.Family, noun: str, example: str = "") -> DeviceNaming:
    keys = tuple(f"{key}::VARCHAR" for key in family.device_keys)
    return DeviceNaming(noun, f"concat_ws(' ', {', '.join(keys)})", keys, example)


DEVICES = {
    family: _named_by_keys(family, family.subject)
    for family in catalogue.FAMILIES
    if family.device_keys and "job_id" not in family.device_keys
} | {
    catalogue.GPU: DeviceNaming("GPU", "'GPU ' || coalesce(device, uuid)", ("device", "uuid"), "0,1"),
    catalogue.NIC: DeviceNaming(
        "port", _PORT, ("device", "device || ':' || port"), "mlx5_*", kind="kind", kinds=("rdma", "netdev")
    ),
    catalogue.MIG: DeviceNaming("instance", _INSTANCE, ("device", "uuid", "profile"), "0,1"),
    catalogue.GPU_PROCESS: DeviceNaming(
        "process", "concat_ws(' ', name, pid, 'on GPU ' || device)", ("device", "uuid", "name"), "python*"
    ),
    catalogue.DISK: _named_by_keys(catalogue.DISK, "disk", "nvme*"),
    catalogue.FILESYSTEM: _named_by_keys(catalogue.FILESYSTEM, "file system", "/tmp"),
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
    catalogue.INFERENCE: _named_by_keys(catalogue.INFERENCE, "server", "chat"),
    catalogue.SOURCE: _named_by_keys(catalogue.SOURCE, "source", "gpu"),
    catalogue.LUSTRE: _named_by_keys(catalogue.LUSTRE, "file system", "scratch"),
    catalogue.PERF: DeviceNaming("socket", "'socket ' || socket", ("socket::VARCHAR",), "0"),
}
"""By default a device is named by its keys. Families of whole nodes or jobs have no devices."""
