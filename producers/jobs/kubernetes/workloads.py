"""Says which job a pod belongs to, and what it requests. It reads only the pod, to need no other rights."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal
from typing import NamedTuple

from lightkube.utils.quantity import parse_quantity

from rackpulse.model.readings.base import wire_text
from rackpulse.producers.jobs.kubernetes.objects import Pod

_KUBEFLOW, _LEADER_WORKER_SET = "training.kubeflow.org", "leaderworkerset.sigs.k8s.io"
_QUEUE_LABELS = ("kueue.x-k8s.io/queue-name", "volcano.sh/queue-name")
_NODE_DAEMON_KINDS = ("DaemonSet", "Node")
_GPU_RESOURCE = re.compile(r"(nvidia|amd)\.com/(gpu(\..+)?|mig-.+|[sdtqc]px_.+)")
"""Not `nvidia.com/gpumem` and the like, with which some plugins divide a GPU."""


class Workload(NamedTuple):
    job_id: str  # The namespace, a slash, and the name that all pods of the job share.
    kind: str
    name: str


def workload_of(pod: Pod) -> Workload:
    kind, name, own_name = _identify(pod)
    job_id = wire_text(f"{pod.metadata.namespace}/{own_name or name}")
    return Workload(job_id, wire_text(kind), wire_text(name))


def _identify(pod: Pod) -> tuple[str, str, str | None]:
    """Return the workload's kind and name, and the job's own name if the workload has several jobs."""
    labels, pod_name = pod.metadata.labels, pod.metadata.name
    owner = next((one for one in pod.metadata.owner_references if one.controller), None)
    # Labels come first, since the owner may be only a part: a JobSet's Job, or an MPIJob's launcher.
    if name := labels.get("jobset.sigs.k8s.io/jobset-name"):
        return "JobSet", name, None
    if name := labels.get(f"{_KUBEFLOW}/job-name"):
        return owner.kind if owner and owner.kind != "Job" else "MPIJob", name, None
    if name := labels.get(f"{_LEADER_WORKER_SET}/name"):
        return "LeaderWorkerSet", name, f"{name}-{labels.get(f'{_LEADER_WORKER_SET}/group-index', '0')}"
    if name := labels.get("ray.io/cluster"):
        serves = labels.get("ray.io/originated-from-crd") == "RayService" or "ray.io/serve" in labels
        return "RayService" if serves else "RayCluster", name, None
    if not owner:
        group = labels.get("kueue.x-k8s.io/pod-group-name")
        return ("PodGroup", group, None) if group else ("Pod", pod_name, None)
    if owner.kind == "ReplicaSet" and (template := labels.get("pod-template-hash")):
        return "Deployment", owner.name.removesuffix(f"-{template}"), pod_name
    # Only a batch job's pods are known to work together. Replicas each serve alone.
    return owner.kind, owner.name, None if owner.kind.endswith("Job") else pod_name


def is_job(pod: Pod) -> bool:
    """Pods that run on every node, such as kube-proxy, belong to the node unless they take GPUs."""
    return workload_of(pod).kind not in _NODE_DAEMON_KINDS or may_have_gpus(pod)


def queue_of(pod: Pod) -> str | None:
    tags = pod.metadata.annotations | pod.metadata.labels
    return next((wire_text(tags[key]) for key in _QUEUE_LABELS if tags.get(key)), None)


def user_of(pod: Pod, label: str | None) -> str:
    """A pod does not record who made it. Without the label, give `namespace:NAME`, which is no login."""
    return wire_text(pod.metadata.labels.get(label or "") or f"namespace:{pod.metadata.namespace}")


def is_gpu_resource(name: str) -> bool:
    return bool(_GPU_RESOURCE.fullmatch(name))


def may_have_gpus(pod: Pod) -> bool:
    return bool(pod.spec.resource_claims) or requested_gpus(pod) != 0


def requested_gpus(pod: Pod) -> int:
    containers = (*pod.spec.containers, *pod.spec.init_containers)
    names = {name for one in containers for name in one.resources.requests if is_gpu_resource(name)}
    return sum(requested(pod, name) for name in names)


def requested(pod: Pod, resource: str, scale: int = 1) -> int:
    """Return what the scheduler reserves for the pod, times `scale`. Init containers run one at a time."""

    def amount(amounts: Mapping[str, str | float]) -> Decimal:
        return parse_quantity(str(amounts.get(resource, 0))) or Decimal()

    sidecars = while_starting = Decimal()
    for container in pod.spec.init_containers:
        own = amount(container.resources.requests)
        while_starting = max(while_starting, sidecars + own)
        sidecars += own if container.restart_policy == "Always" else 0
    running = sidecars + sum(amount(one.resources.requests) for one in pod.spec.containers)
    whole_pod = amount(pod.spec.resources.requests) or max(running, while_starting)
    return math.ceil((whole_pod + amount(pod.spec.overhead)) * scale)
