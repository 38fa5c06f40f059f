"""Agents and commands on a real API server, with only the rights that the chart gives them."""

import json
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import pytest

from rackpulse.cli.main import rackpulse
from rackpulse.producers.jobs.kubernetes import api, watch
from rackpulse.producers.jobs.kubernetes.nodes import KubernetesNodes
from rackpulse.producers.jobs.kubernetes.objects import Pod
from tests.support.jobs import rows
from tests.support.kubernetes import ApiServer, Kubelet, claim, device, ended, now, pod, pod_cgroup, render
from tests.support.programs import Programs, run, wait_until
from tests.support.trees import write

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]
ALL = ("notify.enabled=true", "notify.mayCordon=true")
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train", "kueue.x-k8s.io/queue-name": "research"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kubernetes")
    with Programs(folder) as programs:
        server = ApiServer(folder, programs)
        for one in render(*ALL):
            server.create(one)
        yield server


class Node:
    """A node in the server, with its own /proc, /sys and kubelet."""

    def __init__(self, server, name, folder):
        self._server, self.name, self.folder, self._cgroups = server, name, folder, {}
        self.root = write(
            folder / "root", {"proc/loadavg": "1 1 1", "dev/kmsg": "", "sys/fs/cgroup/kubepods.slice/x": ""}
        )
        write(
            self.root,
            {
                "proc/stat": "cpu  1 0 1 1 0 0 0 0 0 0\n"
                + "".join(f"cpu{n} 1 0 1 1 0 0 0 0 0 0\n" for n in range(8))
            },
        )
        self.kubelet = Kubelet(folder / "kubelet.sock")
        server.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})

    def command(self, data):
        settings = f'kubelet_socket = "{self.kubelet.socket}"\ninterval = 0.5\nslow_interval = 1'
        config = write(self.folder, {"site.toml": settings}) / "site.toml"
        flags = ["--node", self.name, "--root", self.root, "--spool", self.folder / "spool", "--data", data]
        return ["up", "--kubernetes", "--no-dashboard", "--config", config, *flags]

    def admit(self, one, devices=b""):
        metadata = self._server.create(one)["metadata"]
        self.kubelet.pods[metadata["namespace"], metadata["name"]] = devices
        self.set_status(metadata["name"], {"phase": "Running", "startTime": now()})
        self._cgroups[metadata["name"]] = pod_cgroup(self.root, metadata["uid"])

    def set_status(self, name, status):
        self._server.request("PATCH", f"/api/v1/namespaces/default/pods/{name}/status", {"status": status})

    def end_and_delete(self, name, status):
        shutil.rmtree(self._cgroups[name])
        self.set_status(name, status)
        self._server.request("DELETE", f"/api/v1/namespaces/default/pods/{name}", gracePeriodSeconds=0)


@pytest.fixture
def add_node(server):
    nodes = []
    with tempfile.TemporaryDirectory(prefix="rackpulse-") as folder:  # pytest's is too deep for a socket.
        yield lambda name: nodes.append(Node(server, name, Path(folder, name))) or nodes[-1]
        for node in nodes:
            node.kubelet.stop()


def as_account(server, component):
    return os.environ | {"KUBECONFIG": str(server.kubeconfig(component)), "PATH": "/nonexistent"}


@pytest.mark.parametrize(
    "values",
    [
        (),
        (
            *ALL,
            "store.url=s3://b/p",
            "processor.replicas=3",
            "processor.secret=keys",
            "dashboard.enabled=false",
        ),
        (
            "agent.privileged=false",
            "agent.nvidiaDriverFolder=/x",
            "agent.runtimeClassName=nvidia",
            "agent.metricsPort=9400",
            "store.storageClassName=ssd",
        ),
    ],
)
def test_the_server_accepts_the_chart_and_the_commands_take_its_flags(server, values):
    rendered = render(*values)
    assert {"DaemonSet", "Deployment", "ClusterRole"} < {one["kind"] for one in rendered}
    for one in rendered:
        one["metadata"]["name"] += "-trial"
        server.create(one, dryRun="All")
        for container in one.get("spec", {}).get("template", {}).get("spec", {}).get("containers", ()):
            command, *flags = container["args"]
            rackpulse.commands[command].make_context(command, flags)
            assert (
                container["resources"]["limits"]
                and container["livenessProbe"]
                and container["readinessProbe"]
            )


def test_a_job_of_two_nodes_is_followed_across_a_restart_of_the_server(
    server, add_node, nvml, programs, store
):
    first, second = add_node("a1"), add_node("a2")
    sliced = {
        "driver": "gpu.nvidia.com",
        "nodeName": "a2",
        "pool": {"name": "a2", "generation": 1, "resourceSliceCount": 1},
    }
    sliced["devices"] = [{"name": "gpu-1", "attributes": {"uuid": {"string": "GPU-1"}}}]
    server.create(
        {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceSlice",
            "metadata": {"name": "a2"},
            "spec": sliced,
        }
    )
    ups = [
        programs.rackpulse(*node.command(store.folder), env=as_account(server, "agent"))
        for node in (first, second)
    ]
    for up in ups:
        up.wait_for("Sampling")

    def rank(name, node, **requests):
        return pod(name, node.name, ("Job", "train-workers"), JOBSET, cpu="1500m", memory="4Gi", **requests)

    first.admit(pod("proxy", "a1", ("DaemonSet", "proxy"), cpu="100m"))
    first.admit(rank("train-0", first, gpu=1), device("GPU-0"))
    first.admit(rank("train-1", first, gpu=1), device("GPU-1"))
    by_claim = rank("train-2", second)
    by_claim["spec"]["resourceClaims"] = [{"name": "gpu", "resourceClaimName": "gpu"}]
    second.admit(by_claim, claim("gpu.nvidia.com", "a2", "gpu-1"))
    held = """select distinct node, uuid from gpu
        where job_id = 'default/train' and ts > to_timestamp({}) order by all"""
    gpus = [
        {"node": node, "uuid": uuid} for node, uuid in [("a1", "GPU-0"), ("a1", "GPU-1"), ("a2", "GPU-1")]
    ]
    wait_until(lambda: rows(store, held.format(0)) == gpus)

    server.kill()
    first.kubelet.stop()
    lost_s = time.time() + 2
    wait_until(lambda: rows(store, held.format(lost_s)) == gpus)
    wait_until(
        lambda: rows(store, "from source where source = 'kubernetes' and reason like '%kubelet%API server%'")
    )
    server.start()
    first.kubelet.start()
    well = "select distinct node from source where source = 'kubernetes' and state = 'ok'"
    wait_until(
        lambda: (
            len(
                rows(
                    store,
                    f"{well} and ts > to_timestamp({lost_s})",
                )
            )
            == 2
        )
    )

    second.end_and_delete("train-2", ended(137, "OOMKilled"))
    for name in ("train-0", "train-1"):
        first.end_and_delete(name, ended(1, "Error"))
    wait_until(lambda: len(rows(store, "from job_records where ended_at notnull")) == 3)
    for up in ups:
        up.interrupt()

    [job] = json.loads(run("jobs", "--data", store.folder, "--format", "json").stdout)
    expected = {
        "job_id": "default/train",
        "workload": "JobSet",
        "account": "default",
        "partition": "research",
    }
    expected |= {"state": "OUT_OF_MEMORY", "exit_code": "0:9", "pods": 3, "node_list": "a[1-2]", "gpus": 3}
    expected |= {
        "mem_limit_bytes": 12 * 2**30,
        "mem_peak_bytes": 3 * 2**30,
        "gpu_efficiency_pct": pytest.approx(100),
    }
    assert {name: job[name] for name in expected} == expected
    assert "resources.limits.memory" in job["findings"][0]["change"]
    [hours] = rows(
        store,
        "select avg(reserved_cores) as cores from job_efficiency where node = 'a2'",
    )
    assert hours["cores"] == pytest.approx(1.5, rel=0.01)


def test_a_node_is_cordoned_checked_by_its_agent_and_released(server, add_node, nvml, programs, store):
    def act(*words):
        return run(*words, "--kubernetes", "--data", store.folder, env=as_account(server, "notify"))

    def cordon(value):
        server.request("PATCH", "/api/v1/nodes/b1", {"spec": {"unschedulable": value}})

    def is_cordoned():
        return server.request("GET", "/api/v1/nodes/b1")["spec"].get("unschedulable", False)

    node = add_node("b1")
    node.admit(pod("work", "b1"))
    programs.rackpulse(*node.command(store.folder), env=as_account(server, "agent")).wait_for("Sampling")
    denied = run(
        "drain",
        "b1",
        "--reason",
        "x",
        "--kubernetes",
        "--data",
        store.folder,
        env=as_account(server, "agent"),
    )
    assert "forbidden" in denied.stderr and not is_cordoned()

    assert act("drain", "b1", "--reason", "fan").returncode == 0 and is_cordoned()
    [state] = wait_until(lambda: rows(store, "from node_states where state = 'draining'"))
    assert state["reason"].startswith("rackpulse: fan")
    nvml.set(1, ecc_uncorrected=0, remapped="0 4 0 1")
    assert "the check health has failed: unfit: GPU 1" in act("undrain", "b1").stderr and is_cordoned()
    nvml.set(1, remapped="0 0 0 0")
    run("repair", "b1", "--note", "swapped", "--data", store.folder)
    assert act("undrain", "b1").returncode == 0 and not is_cordoned()

    act("drain", "b1", "--reason", "again")
    cordon(None)
    cordon(True)  # Our annotation is still there.
    assert "by kubectl: cordoned; only they can release it" in act("undrain", "b1").stderr
    assert act("drain", "b1", "--reason", "ours").returncode == 1 and is_cordoned()


def test_a_cordon_that_comes_just_before_ours_is_not_overwritten(server, add_node, monkeypatch):
    def cordon_first(self, *arguments):
        server.request("PATCH", "/api/v1/nodes/c1", {"spec": {"unschedulable": True}})
        apply(self, *arguments)

    add_node("c1")
    apply = api.Api.apply
    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig("notify")))
    monkeypatch.setattr(api.Api, "apply", cordon_first)
    with pytest.raises(OSError, match="somebody else"):
        KubernetesNodes().drain("c1", "rackpulse: fan")
    assert KubernetesNodes().read_states()["c1"].reason == "cordoned"


def test_a_watch_pages_and_lists_again_when_its_version_is_gone(server, monkeypatch):
    def from_too_long_ago(self, path, kind, selector, version):
        versions.append(version)
        if len(versions) == 1:
            server.request("DELETE", "/api/v1/namespaces/default/pods/p0", gracePeriodSeconds=0)
            version = "1"
        return real_watch(self, path, kind, selector, version)

    server.kill()  # A server forgets old versions when it restarts.
    server.start()
    for number in range(5):
        server.create(pod(f"p{number}", "d1"))
    versions, real_watch, stop = [], api.Api.watch, threading.Event()
    monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig("agent")))
    monkeypatch.setattr(api, "PAGE_SIZE", 2)
    monkeypatch.setattr(api.Api, "watch", from_too_long_ago)
    pods = watch.Watch(api.Api(), api.PODS, Pod, "spec.nodeName=d1")
    threading.Thread(target=pods.run, args=(stop,), daemon=True).start()
    wait_until(lambda: len(versions) == 2)
    stop.set()
    assert sorted(one.metadata.name for one in pods.objects.values()) == ["p1", "p2", "p3", "p4"]
