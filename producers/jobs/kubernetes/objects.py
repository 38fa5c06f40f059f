"""The parts of Kubernetes' objects that we read. Decoding skips all other fields, such as pods' secrets."""

from datetime import datetime
from typing import Any

from msgspec import Struct, field


class _Part(Struct, rename="camel", frozen=True):
    """Its fields are spelt in camel case in JSON."""


class Owner(_Part, frozen=True):
    kind: str
    name: str
    controller: bool = False


class Manager(_Part, frozen=True):
    """The client that last set some of an object's fields."""

    manager: str = ""
    time: datetime | None = None
    fields_v1: dict[str, Any] = {}


class Metadata(_Part, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()


class Resources(_Part, frozen=True):
    requests: dict[str, str | float] = {}


class Container(_Part, frozen=True):
    resources: Resources = Resources()
    restart_policy: str = ""  # `Always` makes an init container a sidecar.


class PodSpec(_Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, str | float] = {}
    resource_claims: tuple[Any, ...] = ()
    active_deadline_seconds: int | None = None


class Termination(_Part, frozen=True):
    exit_code: int = 0
    reason: str = ""
    finished_at: datetime | None = None


class ContainerState(_Part, frozen=True):
    terminated: Termination | None = None


class ContainerStatus(_Part, frozen=True):
    state: ContainerState = ContainerState()


class Condition(_Part, frozen=True):
    type: str
    status: str
    reason: str = ""
    last_transition_time: datetime | None = None


class PodStatus(_Part, frozen=True):
    phase: str = ""
    reason: str = ""
    qos_class: str | None = None
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(_Part, frozen=True):
    metadata: Metadata
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


class NodeMetadata(Metadata, frozen=True):
    managed_fields: tuple[Manager, ...] = ()


class NodeSpec(_Part, frozen=True):
    unschedulable: bool = False


class NodeStatus(_Part, frozen=True):
    conditions: tuple[Condition, ...] = ()


class Node(_Part, frozen=True):
    metadata: NodeMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Attribute(_Part, frozen=True):
    string: str | None = None


class SliceDevice(_Part, frozen=True):
    name: str
    attributes: dict[str, Attribute] = {}


class Pool(_Part, frozen=True):
    name: str = ""


class SliceSpec(_Part, frozen=True):
    driver: str = ""
    pool: Pool = Pool()
    devices: tuple[SliceDevice, ...] = ()


class ResourceSlice(_Part, frozen=True):
    """The devices that a DRA driver offers on a node."""

    metadata: Metadata
    spec: SliceSpec


class ListMetadata(_Part, frozen=True):
    resource_version: str = ""
    next_page: str = field(default="", name="continue")
