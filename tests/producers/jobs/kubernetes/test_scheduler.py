"""The agent on a node with pods. Its kubelet speaks gRPC, and the API server's answers are handed in."""

import shutil
import tempfile
import threading
import uuid
from pathlib import Path

import msgspec
import pytest
import yaml

from rackpulse.producers.jobs.kubernetes import api, kubelet, local
from rackpulse.producers.jobs.kubernetes.objects import Pod, ResourceSlice
from tests.conftest import captured
from tests.support import amd
from tests.support.kubernetes import Kubelet, claim, device, now, pod, pod_cgroup
from tests.support.nvidia_node import Node
from tests.support.scrapes import ExportingNode
from tests.support.trees import write


@pytest.fixture
def stand_in():
    with tempfile.TemporaryDirectory(prefix="rackpulse-") as folder:
        yield (server := Kubelet(Path(folder, "kubelet.sock")))
        server.stop()


@pytest.fixture
def with_pods(tmp_path, nvml, stand_in, monkeypatch):
    """Takes each pod with its devices. Gives the node, and each pod's cgroup and UID by its name."""
    pods, ended = [], threading.Event()
    monkeypatch.setattr(api.Api, "list", lambda _, path, *__: (pods if path == api.PODS else [], "1"))
    monkeypatch.setattr(api.Api, "watch", lambda *_: ended.wait() and ())
    monkeypatch.setattr(local, "ASK_KUBELET_EVERY_S", 1)

    def start(*given, node_class=Node):
        node = node_class(tmp_path, kubernetes=True, kubelet_socket=stand_in.socket)
        node.cgroups, node.uids = {}, {}
        for pid, (one, devices) in enumerate(given, 100):
            name = one["metadata"]["name"]
            one["metadata"]["uid"] = node.uids[name] = str(uuid.uuid4())
            pods.append(msgspec.convert(one | {"status": {"startTime": now()}}, Pod))
            stand_in.pods["default", name] = devices
            node.cgroups[name] = pod_cgroup(tmp_path, node.uids[name], cpu_s=10, pid=pid)
        return node

    yield start
    ended.set()


def owners(sample):
    return {gpu.uuid: (gpu.job_id, gpu.reserved) for gpu in sample.gpu}


def test_a_jobs_pods_are_one_reading_whose_cpu_time_survives_a_pods_end(with_pods, tmp_path):
    ranks = [(pod(f"r{n}", owner=("Job", "fit"), cpu="250m", gpu=1), device(f"GPU-{n}")) for n in range(2)]
    with with_pods(*ranks, (pod("free"), b"")) as node:
        sample = node.until(lambda one: owners(one) == dict.fromkeys(["GPU-0", "GPU-1"], ("default/fit", 1)))
        fit, free = sorted(sample.job_usage, key=lambda one: one.job_id)
        assert (fit.cpu_time_us, fit.requested_millicores, fit.gpus, fit.mem_used_bytes) == (
            20e6,
            500,
            2,
            2**31,
        )
        assert (free.cores, free.requested_millicores, free.gpus, sample.cpu[0].reserved_cores) == (
            None,
            0,
            0,
            1,
        )
        shutil.rmtree(node.cgroups["r0"])
        pod_cgroup(tmp_path, node.uids["r1"], cpu_s=13)
        sample = node.until(lambda one: owners(one)["GPU-0"] == (None, 0))
        [later] = (one for one in sample.job_usage if one.job_id == "default/fit")
        assert (later.cgroup_id, later.cpu_time_us, later.requested_millicores) == (fit.cgroup_id, 23e6, 250)


@pytest.mark.parametrize(
    "ids", [("GPU-0::3", "GPU-0::4"), ("GPU-0", "GPU-0")], ids=["time slices", "one claim"]
)
def test_a_shared_gpu_is_reserved_once_and_is_no_jobs_own(with_pods, ids):
    sharers = [
        (pod(f"p{n}", gpu=1), device(one, resource="nvidia.com/gpu.shared")) for n, one in enumerate(ids)
    ]
    with with_pods(*sharers) as node:
        sample = node.until(lambda one: owners(one) == {"GPU-0": (None, 1), "GPU-1": (None, 0)})
        assert [one.gpus for one in sample.job_usage] == [None, None]


def test_metrics_name_the_pod_that_has_a_gpu_or_an_instance_alone(with_pods, nvml):
    def labelled(scrape):
        names = ("gpu", "GPU_I_ID", "namespace", "pod", "container", "hpc_job")
        return {tuple(map(one.labels.get, names)) for one in scrape.select("DEV_FB_USED")}

    nvml.set(count=3)
    nvml.add_gpu(2)
    nvml.set(2, mig=1, mig0_instance=7, mig0_name="MIG 1g.10gb", mig0_uuid="MIG-a", mig0_sms=16)
    nvml.set(2, mig0_used=0, mig0_total=2**30)
    devices = {"rank0": "GPU-0", "one": "GPU-1::0", "other": "GPU-1::1", "small": "MIG-a"}
    pods = [(pod(name, owner=("Job", f"j-{name}"), gpu=1), device(one)) for name, one in devices.items()]
    with with_pods(*pods, node_class=ExportingNode) as node:
        node.until(lambda one: owners(one).get("GPU-0") == ("default/j-rank0", 1))
        assert labelled(node.settled()) == {
            ("0", None, "default", "rank0", "main", None),
            ("1", None, None, None, None, None),
            ("2", "7", "default", "small", "main", None),
        }


def test_gkes_names_are_minor_numbers(with_pods, tmp_path):
    gpus = {"0000:19:00.0": 1, "0000:3b:00.0": 0}
    write(
        tmp_path,
        {f"proc/driver/nvidia/gpus/{pci}/information": f"Device Minor: \t {n}\n" for pci, n in gpus.items()},
    )
    with with_pods((pod("p", gpu=1), device("nvidia0"))) as node:
        assert node.until(lambda one: owners(one) == {"GPU-0": (None, 0), "GPU-1": ("default/p", 1)})


def test_without_the_kubelet_reservations_are_unknown_and_sampling_goes_on(with_pods, stand_in):
    stand_in.stop()
    with with_pods((pod("p", gpu=1), device("GPU-0"))) as node:
        sample = node.settle()
        assert (owners(sample)["GPU-0"], sample.job_usage[0].gpus) == ((None, None), None)
        stand_in.start()
        assert node.until(lambda one: owners(one)["GPU-0"] == ("default/p", 1))


def test_a_reply_may_be_large_and_name_other_devices(stand_in):
    stand_in.pods["ml", "p"] = device("x" * 5 * 2**20, resource="rdma/hca") + device(
        "GPU-7", resource="site.example/h100"
    )
    assert kubelet.list_pod_gpus(stand_in.socket) == {
        ("ml", "p"): {kubelet.AllocatedGpu("GPU-7", container="main")}
    }


def test_the_captured_claim_and_slice(stand_in):
    status = yaml.safe_load(captured("kubernetes/resourceclaim-status.yaml").read_text())["status"]
    [result] = status["allocation"]["devices"]["results"]
    stand_in.pods["default", "pod1"] = claim(result["driver"], result["pool"], result["device"])
    assert [gpu.id for gpu in kubelet.list_pod_gpus(stand_in.socket)["default", "pod1"]] == ["gpu-48-176"]
    offered = msgspec.yaml.decode(
        captured("kubernetes/resourceslice-mi300x.yaml").read_text(), type=ResourceSlice
    )
    assert list(kubelet.dra_names([offered]).values()) == ["0003:00:02.0"]


def test_a_pod_on_anothers_gpu_is_reported_and_costs_only_that_gpus_owner(with_pods, nvml):
    nvml.set(0, compute="101 1000 -1")
    with with_pods((pod("train", gpu=2), device("GPU-0", "GPU-1")), (pod("stray"), b"")) as node:
        node.until(lambda one: owners(one) == {"GPU-0": (None, 1), "GPU-1": ("default/train", 1)})
        node.until(lambda one: any("default/stray: it uses a GPU" in row.reason for row in one.source))
        nvml.set(0, compute="100 1000 -1")
        assert node.until(lambda one: owners(one)["GPU-0"] == ("default/train", 1))


def test_a_gpu_is_free_again_once_the_nodes_only_gpu_process_has_ended(with_pods, nvml):
    nvml.set(0, compute="100 1000 -1")
    nvml.set(1, compute="")
    with with_pods((pod("stray"), b"")) as node:
        node.until(lambda one: owners(one) == {"GPU-0": ("default/stray", 1), "GPU-1": (None, 0)})
        nvml.set(0, compute="")
        assert node.until(lambda one: owners(one) == {"GPU-0": (None, 0), "GPU-1": (None, 0)})


def test_a_pod_without_a_process_still_holds_its_gpu(with_pods):
    node = with_pods((pod("pulling", gpu=1), device("GPU-0")))
    shutil.rmtree(node.cgroups["pulling"] / "cri-containerd-1.scope")
    with node:
        assert node.until(lambda one: owners(one)["GPU-0"] == ("default/pulling", 1))


@pytest.mark.parametrize("name", ["MIG-7", "nvidia0/gi7"])
def test_a_mig_instance_by_either_name(with_pods, nvml, tmp_path, name):
    write(tmp_path, {"proc/driver/nvidia/gpus/0000:19:00.0/information": "Device Minor: \t 0\n"})
    nvml.set(0, mig=1)
    for slot, number in enumerate([7, 8]):
        answers = {"instance": number, "uuid": f"MIG-{number}", "name": "H100 MIG 1g.10gb", "sms": 16}
        answers |= {"used": 1, "total": 2**30}
        nvml.set(0, **{f"mig{slot}_{key}": answer for key, answer in answers.items()})
    holder = pod("p", gpu=1), device(name, resource="nvidia.com/mig-1g.10gb")
    with with_pods(holder, node_class=ExportingNode) as node:
        node.until(lambda one: {mig.gpu_instance: mig.job_id for mig in one.mig} == {7: "default/p", 8: None})
        series = node.settled().select("DEV_FB_USED", gpu="0")
        assert {one.labels["GPU_I_ID"]: one.labels.get("pod") for one in series} == {"7": "p", "8": None}


def test_an_amd_gpu_is_held_by_its_address(with_pods, nvml, tmp_path):
    nvml.set(count=0)
    amd.add_gpus(tmp_path)
    with with_pods((pod("p", **{"amd.com/gpu": 1}), device(amd.address(1), resource="amd.com/gpu"))) as node:
        assert node.until(lambda one: owners(one) == {amd.uuid(0): (None, 0), amd.uuid(1): ("default/p", 1)})
