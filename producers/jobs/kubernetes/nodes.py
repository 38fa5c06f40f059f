"""Reads the states of Kubernetes' nodes, and cordons them."""

from collections.abc import Callable, Iterable

from rackpulse.model import NodeStateRecord
from rackpulse.model.jobs.node_states import DOWN, DRAINED, DRAINING, NOT_RESPONDING, OUR_PREFIX
from rackpulse.model.jobs.records import SERVERS
from rackpulse.model.readings.base import LONG_TEXT_BYTES, Origin, wire_text
from rackpulse.model.timestamps import microseconds
from rackpulse.producers.jobs.kubernetes.api import CONFLICT, FIELD_MANAGER, NODES, PODS, Api, ApiError
from rackpulse.producers.jobs.kubernetes.objects import Manager, Node, Pod
from rackpulse.producers.jobs.kubernetes.workloads import is_job, may_have_gpus, workload_of

REASON, HEALTH_REQUEST = "rackpulse/drain-reason", "rackpulse/health-request"  # Annotations on a node.
_MAX_ATTEMPTS = 5


class KubernetesNodes:
    """Implements `NodeControl`. A cordon evicts nothing, so running pods finish."""

    origin: Origin = "measured"

    def __init__(self) -> None:
        self._api = Api()

    def read_states(self) -> dict[str, NodeStateRecord]:
        """Pods are listed only on nodes that we have cordoned, since only those wait for jobs to end."""
        return {
            node.metadata.name: state_of(node, self._pods_on(node) if _is_ours(node) else ())
            for node in self._api.list(NODES, Node)[0]
        }

    def drain(self, node: str, reason: str) -> None:
        def cordon(version: str) -> None:
            metadata = {"name": node, "resourceVersion": version, "annotations": {REASON: reason}}
            changes = {"metadata": metadata, "spec": {"unschedulable": True}}
            self._api.apply(f"{NODES}/{node}", {"apiVersion": "v1", "kind": "Node", **changes})

        self._change(node, lambda now: _is_ours(now) or not now.spec.unschedulable, cordon)

    def undrain(self, node: str) -> None:
        def release(version: str) -> None:
            metadata = {"resourceVersion": version, "annotations": {REASON: None, HEALTH_REQUEST: None}}
            self._api.patch(f"{NODES}/{node}", {"metadata": metadata, "spec": {"unschedulable": None}})

        self._change(node, _is_ours, release)

    def request_health(self, node: str, request: str) -> None:
        self._api.patch(f"{NODES}/{node}", {"metadata": {"annotations": {HEALTH_REQUEST: request}}})

    def _pods_on(self, node: Node) -> list[Pod]:
        return self._api.list(PODS, Pod, f"spec.nodeName={node.metadata.name}")[0]

    def _change(self, name: str, may_change: Callable[[Node], bool], change: Callable[[str], None]) -> None:
        """Pass `change` the version that was checked, so the server refuses it after any other change."""
        for attempts_left in reversed(range(_MAX_ATTEMPTS)):
            node = self._api.get(f"{NODES}/{name}", Node)
            if not may_change(node):
                raise OSError("somebody else has just cordoned or released it")
            try:
                change(node.metadata.resource_version)
            except ApiError as error:
                if error.status != CONFLICT or not attempts_left:
                    raise
            else:
                return


def state_of(node: Node, pods: Iterable[Pod]) -> NodeStateRecord:
    has_jobs = any(_is_work(pod) and not pod.has_ended for pod in pods)
    ready = next((one for one in node.status.conditions if one.type == "Ready"), None)
    is_down = ready is not None and ready.status != "True"
    status = ("NotReady" if is_down else "Ready") + (",SchedulingDisabled" if node.spec.unschedulable else "")
    record = NodeStateRecord(
        wire_text(node.metadata.name), "allocated" if has_jobs else "idle", status, scheduler="kubernetes"
    )
    since = None
    if node.spec.unschedulable:
        manager = _cordoned_by(node)
        reason = node.metadata.annotations.get(REASON, "")
        # `kubectl uncordon` leaves our annotation behind, and the next cordon must not pass for ours.
        is_stale = reason.startswith(OUR_PREFIX) and not _is_ours(node)
        record.state = DRAINING if has_jobs else DRAINED
        record.reason = wire_text(reason, LONG_TEXT_BYTES) if reason and not is_stale else "cordoned"
        record.reason_by, since = wire_text(manager.manager) or None, manager.time
    elif ready and is_down:
        record.reason = NOT_RESPONDING if ready.status == "Unknown" else wire_text(ready.reason) or status
        since = ready.last_transition_time
    record.state, record.reason_us = DOWN if is_down else record.state, microseconds(since) if since else None
    return record


def _is_work(pod: Pod) -> bool:
    """A service without GPUs, such as CoreDNS, never ends, and must not keep its node draining for ever."""
    return may_have_gpus(pod) or (is_job(pod) and workload_of(pod).kind not in SERVERS)


def _cordoned_by(node: Node) -> Manager:
    """If several clients manage the cordon, prefer another one to us."""
    managers = node.metadata.managed_fields
    owners = (one for one in managers if "f:unschedulable" in one.fields_v1.get("f:spec", ()))
    return max(owners, key=lambda one: one.manager != FIELD_MANAGER, default=Manager())


def _is_ours(node: Node) -> bool:
    has_our_reason = node.metadata.annotations.get(REASON, "").startswith(OUR_PREFIX)
    return node.spec.unschedulable and has_our_reason and _cordoned_by(node).manager == FIELD_MANAGER
