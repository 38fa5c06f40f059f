"""Asks the kubelet which pod holds which GPUs."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from grpclib.client import Channel, UnaryUnaryMethod
from grpclib.exceptions import GRPCError, ProtocolError, StreamTerminatedError

from rackpulse.producers.jobs.kubernetes.objects import ResourceSlice
from rackpulse.producers.jobs.kubernetes.workloads import is_gpu_resource
from rackpulse.system.errors import describe
from rackpulse.system.text import to_text

TIMEOUT_S = 5
_DRA_DRIVERS = ("gpu.nvidia.com", "gpu.amd.com")
# The suffix with which the device plugins of NVIDIA, GKE and HAMi number the time slices of a GPU.
_REPLICA = re.compile(r"(::|/vgpu|(?<=-[0-9a-f]{12})-)\d+$")
_GPU_ID = re.compile(r"GPU-|MIG-|nvidia\d|amdgpu_xcp")
PodName = tuple[str, str]  # The namespace and the name. The kubelet gives no UID.
DraPool = tuple[str, str]  # The driver and the name of a pool of Dynamic Resource Allocation (DRA).


class AllocatedGpu(NamedTuple):
    id: str  # As its device plugin or DRA driver calls it, without the number of a time slice.
    is_shared: bool = False
    pool: DraPool | None = None
    container: str = ""


def list_pod_gpus(socket: Path) -> dict[PodName, frozenset[AllocatedGpu]]:
    """Each failure is an `OSError`. It connects anew, since the kubelet's restart replaces the socket."""
    try:
        pods = _fields(asyncio.run(_call_list(socket)), 1)
        return {(_text(pod, 2), _text(pod, 1)): frozenset(_gpus_of(pod)) for pod in pods}
    except (GRPCError, ProtocolError, StreamTerminatedError, DecodeError, OSError) as error:
        raise OSError(f"the kubelet gives no answer at {socket}: {describe(error)}") from None


async def _call_list(socket: Path) -> bytes:
    async with Channel(path=str(socket)) as channel:
        method = UnaryUnaryMethod(channel, "/v1.PodResourcesLister/List", Empty, Empty)
        return (await method(Empty(), timeout=TIMEOUT_S)).SerializeToString()


def _gpus_of(pod: bytes) -> Iterator[AllocatedGpu]:
    """The field numbers are those of the kubelet's podresources/v1/api.proto."""
    for container in _fields(pod, 3):
        holder = _text(container, 1)
        for devices in _fields(container, 2):
            resource = _text(devices, 1)
            for name in map(to_text, _fields(devices, 2)):
                # A site may give the resource any name, such as one for each model.
                if is_gpu_resource(resource) or _GPU_ID.match(name):
                    yield AllocatedGpu(_REPLICA.sub("", name), bool(_REPLICA.search(name)), None, holder)
        for device in (one for claim in _fields(container, 5) for one in _fields(claim, 4)):
            if (driver := _text(device, 2)) in _DRA_DRIVERS:
                name, pool, share_id = (_text(device, number) for number in (4, 3, 5))
                yield AllocatedGpu(name, bool(share_id), (driver, pool), holder)


def _fields(message: bytes, number: int) -> list[bytes]:
    """Return a field's values without generated code: `Empty` keeps all fields as unknown ones."""
    found: Any = UnknownFieldSet(Empty.FromString(message))
    return [one.data for one in found if one.field_number == number and isinstance(one.data, bytes)]


def _text(message: bytes, number: int) -> str:
    return to_text(b"".join(_fields(message, number)))


def dra_names(slices: Sequence[ResourceSlice]) -> dict[tuple[DraPool, str], str]:
    """Return each DRA device's UUID or PCI address, by its pool and name.

    AMD's partitions are left out, since they share an address. Their names hold their render minors.
    """
    names = {}
    for one in slices:
        for device in one.spec.devices:
            facts = {key: value.string for key, value in device.attributes.items()}
            if name := facts.get("uuid") or (facts.get("type") == "amdgpu" and facts.get("pciAddr")):
                names[(one.spec.driver, one.spec.pool.name), device.name] = name
    return names
