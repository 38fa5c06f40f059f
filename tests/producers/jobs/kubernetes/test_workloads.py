import json

import msgspec
import pytest

from rackpulse.producers.jobs.kubernetes.objects import Pod
from rackpulse.producers.jobs.kubernetes.records import PodRecords, record_of
from rackpulse.producers.jobs.kubernetes.workloads import is_job, requested, requested_gpus, workload_of
from tests.conftest import captured
from tests.support.kubernetes import ended, pod

LWS = "leaderworkerset.sigs.k8s.io"


def typed(one, **status):
    one["metadata"]["uid"] = one["metadata"]["name"]
    return msgspec.convert(one | {"status": {"startTime": "2026-03-01T12:00:00Z"} | status}, Pod)


@pytest.mark.parametrize(
    ("owner", "labels", "expected"),
    [
        (("Job", "fit"), {}, ("default/fit", "Job", "fit")),
        (
            ("Job", "fit-workers-0"),
            {"jobset.sigs.k8s.io/jobset-name": "fit"},
            ("default/fit", "JobSet", "fit"),
        ),
        (
            ("PyTorchJob", "fit"),
            {"training.kubeflow.org/job-name": "fit"},
            ("default/fit", "PyTorchJob", "fit"),
        ),
        (
            ("Job", "fit-launcher"),
            {"training.kubeflow.org/job-name": "fit"},
            ("default/fit", "MPIJob", "fit"),
        ),
        (
            ("StatefulSet", "chat-2"),
            {f"{LWS}/name": "chat", f"{LWS}/group-index": "2"},
            ("default/chat-2", "LeaderWorkerSet", "chat"),
        ),
        (("RayCluster", "fit"), {"ray.io/cluster": "fit"}, ("default/fit", "RayCluster", "fit")),
        (("ReplicaSet", "chat-6d"), {"pod-template-hash": "6d"}, ("default/p", "Deployment", "chat")),
        (("StatefulSet", "db"), {}, ("default/p", "StatefulSet", "db")),
        (None, {"kueue.x-k8s.io/pod-group-name": "fit"}, ("default/fit", "PodGroup", "fit")),
        (None, {}, ("default/p", "Pod", "p")),
    ],
)
def test_which_job_a_pod_is_of(owner, labels, expected):
    assert workload_of(typed(pod("p", owner=owner, labels=labels))) == expected


def test_a_daemon_is_a_job_only_if_it_takes_gpus():
    assert [is_job(typed(pod("p", owner=("DaemonSet", "d"), **more))) for more in ({}, {"gpu": 1})] == [
        False,
        True,
    ]


@pytest.mark.parametrize(("init", "millicores"), [("1", 2850), ("4", 4600)])
def test_requests_are_summed_as_the_scheduler_does(init, millicores):
    one = pod("p", cpu="2250m")
    sidecar = {"restartPolicy": "Always", "resources": {"requests": {"cpu": "0.5"}}}
    one["spec"] |= {
        "initContainers": [sidecar, {"resources": {"requests": {"cpu": init}}}],
        "overhead": {"cpu": "100m"},
    }
    assert requested(typed(one), "cpu", 1000) == millicores


def test_the_captured_pod():
    [item] = json.loads(captured("kubernetes/kind_pod_list.json").read_text())["items"]
    record = record_of(msgspec.convert(item, Pod))
    assert (record.workload, record.account, record.name) == ("Deployment", "default", "sample-workload")
    assert (record.qos, record.gpus, record.cores, record.state) == ("BestEffort", 0, None, "RUNNING")


def test_the_captured_train_jobs_requests():
    trainer = json.loads(captured("kubernetes/trainjob-reconciliation.json").read_text())["spec"]["trainer"]
    one = typed(pod("p", **trainer["resourcesPerNode"]["requests"]))
    assert (requested(one, "cpu"), requested(one, "memory"), requested_gpus(one)) == (1, 2147483648, 1)


@pytest.mark.parametrize(
    ("status", "is_deleted", "expected"),
    [
        (ended(), False, ("COMPLETED", "0:0")),
        (ended(), True, ("CANCELLED", "0:0")),
        (ended(3, "Error"), False, ("FAILED", "3:0")),
        (ended(137, "OOMKilled"), True, ("OUT_OF_MEMORY", "0:9")),
        (ended(143, "Error"), True, ("CANCELLED", "0:15")),
        (
            ended(143, "Error") | {"conditions": [{"type": "DisruptionTarget", "status": "True"}]},
            True,
            ("PREEMPTED", "0:15"),
        ),
        ({"phase": "Failed", "reason": "DeadlineExceeded"}, False, ("TIMEOUT", None)),
    ],
)
def test_how_a_pod_has_ended(status, is_deleted, expected):
    one = pod("p")
    one["metadata"] |= {"deletionTimestamp": "2026-03-01T13:00:00Z"} if is_deleted else {}
    record = record_of(typed(one, **status))
    assert (record.state, record.exit_code) == expected


def test_an_end_is_sent_once_and_a_pod_that_vanished_unseen_is_unknown():
    records, failed = PodRecords(None), ended(1, "Error")
    (deleted := pod("a"))["metadata"]["deletionTimestamp"] = "2026-03-01T13:00:00Z"
    changes = [typed(pod("a")), typed(pod("b")), typed(pod("a"), **failed), typed(deleted, **failed)]
    sent = records.changes(changes, []) + records.changes([], []) + records.changes([], [])
    assert [(one.pod, one.state) for one in sent] == [
        ("a", "RUNNING"),
        ("b", "RUNNING"),
        ("a", "FAILED"),
        ("b", "UNKNOWN"),
    ]


def test_a_share_of_a_gpus_memory_is_no_number_of_gpus():
    assert requested_gpus(typed(pod("p", gpu=1, **{"nvidia.com/gpumem": 3000}))) == 1
