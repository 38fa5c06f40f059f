"""Sends the records of this node's pods and its own state, and runs `rackpulse health` when asked to."""

import asyncio
import os
import re
from pathlib import Path

from rackpulse.config.agent import AgentSettings
from rackpulse.model import LogLine, Sample
from rackpulse.model.jobs.node_states import HEALTH_LOG
from rackpulse.model.readings.base import LONG_TEXT_BYTES, wire_text
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.producers.host.tools import run_tool
from rackpulse.producers.jobs.kubernetes.local import LocalState
from rackpulse.producers.jobs.kubernetes.nodes import HEALTH_REQUEST, state_of
from rackpulse.producers.jobs.kubernetes.objects import Node
from rackpulse.producers.jobs.kubernetes.records import PodRecords
from rackpulse.producers.jobs.node_states import NodeStates
from rackpulse.producers.runtime.collector import Collector
from rackpulse.producers.runtime.guard import run_in_background
from rackpulse.producers.runtime.health import CollectionError, Health
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.system.errors import describe
from rackpulse.system.launching import RACKPULSE

_WARM_UP_S, _HEALTH_TIMEOUT_S = 3, 40
_REQUEST = re.compile(r"([0-9a-f]{16})(?: (\d{1,9}\.\ds))?")  # Its id, and the time since the node's repair.


class KubernetesCollector(Collector):
    name, measures = "kubernetes", "pods' workloads, GPUs and ends, and the node's state"

    def __init__(self, settings: AgentSettings, state: LocalState, spool_folder: Path | None) -> None:
        self._settings, self._state, self._spool_folder = settings, state, spool_folder
        self._records, self._node_states = PodRecords(settings.kubernetes_user_label), NodeStates()
        self._request: str | None = None
        self._answers: list[LogLine] = []

    async def start(self) -> None:
        self._state.start()
        await asyncio.to_thread(self._state.wait_for_answers, _WARM_UP_S)

    async def collect(self, is_slow_tick: bool, queue: ReadQueue) -> None:
        """There is nothing to wait for: threads follow the servers."""

    def add_to(self, sample: Sample) -> None:
        state, queued = self._state, self._state.changed_pods
        pods = state.pods.objects
        sample.job_records += self._records.changes([queued.popleft() for _ in range(len(queued))], pods)
        sample.logs += [self._answers.pop() for _ in range(len(self._answers))]
        for node in state.nodes.objects.values():
            self._check_health_if_asked(node)
            # A state that the server has not confirmed is not repeated, and so expires.
            if not state.nodes.error and not state.pods.error:
                record = state_of(node, pods.values())
                sample.node_states += self._node_states.changes({record.node: record})

    def health(self) -> Health:
        pods, nodes = self._state.pods, self._state.nodes
        unlisted = None if nodes.objects else f"the API server has no node {self._settings.node}"
        problems = [
            ("pods' workloads and ends", pods.error, "Check its credentials, and its right to watch pods."),
            ("the node's state", nodes.error or unlisted, "Check `node`, and its right to watch nodes."),
            ("pods' GPUs", self._state.kubelet_error, "Run the agent as root, and check `kubelet_socket`."),
        ]
        errors = [CollectionError(what, "failed", why, fix) for what, why, fix in problems if why]
        return Health(errors, has_values=len(errors) < len(problems))

    async def close(self) -> None:
        self._state.stop()

    def _check_health_if_asked(self, node: Node) -> None:
        """A request from before the agent started is ignored, since its time since the repair is stale."""
        before, self._request = self._request, node.metadata.annotations.get(HEALTH_REQUEST, "")
        is_new = before is not None and self._request != before
        # `doctor` runs this collector too, but without a spool, and leaves the answer to the agent.
        if is_new and self._spool_folder and (request := _REQUEST.fullmatch(self._request)):
            run_in_background(lambda: self._run_health(*request.groups()))

    def _run_health(self, request_id: str, repaired: str | None) -> None:
        command = [*RACKPULSE, "health", "--spool", str(self._spool_folder)]
        if repaired:
            command += ["--repaired", repaired]
        environment = os.environ | self._settings.as_environment()
        try:
            verdict = run_tool(*command, timeout_s=_HEALTH_TIMEOUT_S, environment=environment)
        except OSError as error:
            verdict = f"cannot tell: {describe(error)}"
        line = wire_text(f"{request_id} {verdict.strip()}", LONG_TEXT_BYTES)
        self._answers.append(LogLine(wall_clock_us(), HEALTH_LOG, line))
