"""What the devices of each family are called, in SQL over its views."""

from typing import NamedTuple

from rackpulse.model import catalogue


class Devices(NamedTuple):
    noun: str
    label: str
    """Names one within its node."""
    columns: tuple[str, ...]
    """Those that the label is made of."""
    names: tuple[str, ...]
    """Whatever someone may ask for one by."""
    example: str
    kind: str | None = None
    """The column that tells apart devices that are not alike."""
    kinds: tuple[str, ...] = ()


_PORT = "concat_ws(':', device, nullif(port, 1))"
_INSTANCE = "concat('GPU ', device, ' instance ', gpu_instance)"
_SENSOR = "concat(coalesce(label, sensor), ' (', device, ')')"


def _named_by(noun: str, column: str, example: str) -> Devices:
    return Devices(noun, column, (column,), (column,), example)


DEVICES = {
    catalogue.GPU: Devices(
        "GPU", "'GPU ' || coalesce(device, uuid)", ("device", "uuid"), ("device", "uuid"), "0,1"
    ),
    catalogue.NIC: Devices(
        "port",
        _PORT,
        ("device", "port"),
        ("device", "device || ':' || port"),
        "mlx5_*",
        kind="kind",
        kinds=("rdma", "netdev"),
    ),
    catalogue.MIG: Devices(
        "instance", _INSTANCE, ("device", "gpu_instance"), ("device", "uuid", "profile"), "0,1"
    ),
    catalogue.GPU_PROCESS: Devices(
        "process",
        "concat_ws(' ', name, pid, 'on GPU ' || device)",
        ("name", "pid", "device"),
        ("device", "uuid", "name"),
        "python*",
    ),
    catalogue.DISK: _named_by("disk", "device", "nvme*"),
    catalogue.FILESYSTEM: _named_by("file system", "mount", "/tmp"),
    catalogue.SENSOR: Devices(
        "sensor",
        _SENSOR,
        ("label", "sensor", "device"),
        ("label", "sensor", "device"),
        "Package*",
        kind="role",
        kinds=("inlet", "cpu", "other"),
    ),
    catalogue.PROCESS: Devices(
        "process group", "concat(name, ' ', pgid)", ("name", "pgid"), ("name", "pgid::VARCHAR"), "python*"
    ),
    catalogue.INFERENCE: _named_by("server", "server", "chat"),
    catalogue.SOURCE: _named_by("source", "source", "gpu"),
    catalogue.LUSTRE: _named_by("file system", "filesystem", "scratch"),
    catalogue.PERF: Devices("socket", "'socket ' || socket", ("socket",), ("socket::VARCHAR",), "0"),
}
"""The other families have one row for a node, or for a job on it."""
