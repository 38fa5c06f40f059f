"""What Kubernetes says about this node. Threads keep it up to date, so no sample waits for a server."""

import threading
from collections import deque
from collections.abc import Mapping

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.jobs.kubernetes import kubelet
from rackpulse.producers.jobs.kubernetes.api import NODES, PODS, SLICES, Api
from rackpulse.producers.jobs.kubernetes.kubelet import AllocatedGpu, DraPool
from rackpulse.producers.jobs.kubernetes.objects import Node, Pod, ResourceSlice
from rackpulse.producers.jobs.kubernetes.watch import Watch
from rackpulse.producers.jobs.kubernetes.workloads import may_have_gpus
from rackpulse.system.errors import describe

ASK_KUBELET_EVERY_S = 10
_MIN_PAUSE_S = 1  # The kubelet limits the rate of calls.
_MAX_CHANGES = 10_000
PodGpus = Mapping[str, frozenset[AllocatedGpu]]  # By UID, for each pod whose GPUs the kubelet has told.


class LocalState:
    def __init__(self, settings: AgentSettings) -> None:
        self._settings, self._api = settings, Api()
        self._on_node = f"spec.nodeName={settings.node}"
        self.pods = Watch(self._api, PODS, Pod, self._on_node, self._note_change)
        self.nodes = Watch(self._api, NODES, Node, f"metadata.name={settings.node}")
        # Every new version of a pod, until it is taken. A pod may end and vanish between two ticks.
        self.changed_pods: deque[Pod] = deque(maxlen=_MAX_CHANGES)
        self.pod_gpus: PodGpus = {}
        self.kubelet_error: str | None = None
        self._dra_names: dict[tuple[DraPool, str], str] = {}
        self._stop, self._pods_changed, self._has_asked = (threading.Event() for _ in range(3))
        self._once = threading.Lock()

    def start(self) -> None:
        if self._once.acquire(blocking=False):
            for work in (self.pods.run, self.nodes.run, self._follow_kubelet):
                threading.Thread(target=work, args=(self._stop,), daemon=True).start()

    def wait_for_answers(self, timeout_s: float) -> None:
        for event in (self.pods.has_tried, self.nodes.has_tried, self._has_asked):
            event.wait(timeout_s / 3)

    def stop(self) -> None:
        self._stop.set()

    def _note_change(self, pod: Pod) -> None:
        self.changed_pods.append(pod)
        self._pods_changed.set()

    def _follow_kubelet(self, stop: threading.Event) -> None:
        self.pods.has_tried.wait()
        while not stop.is_set():
            self._pods_changed.clear()
            try:
                self._ask_kubelet()
                self.kubelet_error = None
            except Exception as error:  # The last answer stays, since a pod keeps its GPUs.
                self.kubelet_error = describe(error)
            self._has_asked.set()
            stop.wait(_MIN_PAUSE_S)
            self._pods_changed.wait(ASK_KUBELET_EVERY_S - _MIN_PAUSE_S)

    def _ask_kubelet(self) -> None:
        # The pods are taken first, so that a new pod never gets the GPUs of an earlier one of its name.
        pods = [one for one in self.pods.objects.values() if not one.has_ended and one.status.start_time]
        listed = kubelet.list_pod_gpus(self._settings.kubelet_socket)
        pod_gpus = {}
        for pod in pods:
            held = listed.get((pod.metadata.namespace, pod.metadata.name))
            # An empty answer may only mean that the claims are not prepared, or that the kubelet is older.
            if held or (held is not None and not may_have_gpus(pod)):
                pod_gpus[pod.metadata.uid] = held
        dra_devices = {(gpu.pool, gpu.id) for held in pod_gpus.values() for gpu in held if gpu.pool}
        try:
            if dra_devices - self._dra_names.keys():
                self._dra_names = kubelet.dra_names(self._api.list(SLICES, ResourceSlice, self._on_node)[0])
        finally:
            self.pod_gpus = {uid: frozenset(map(self._named, held)) for uid, held in pod_gpus.items()}

    def _named(self, gpu: AllocatedGpu) -> AllocatedGpu:
        return gpu._replace(id=self._dra_names.get((gpu.pool, gpu.id), gpu.id)) if gpu.pool else gpu
