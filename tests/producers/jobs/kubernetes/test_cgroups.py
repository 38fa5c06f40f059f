import pytest

from rackpulse.model import JobUsageReading
from rackpulse.producers.host.sysfs import OpenFiles
from rackpulse.producers.jobs.cgroups.files import JobCgroup
from rackpulse.producers.jobs.cgroups.usage import UsageV2
from rackpulse.producers.jobs.kubernetes.cgroups import PodCgroups, pod_uid
from tests.conftest import captured


def found_under(root, controller, paths):
    for path in paths:
        (root / "sys/fs/cgroup" / controller / path.lstrip("/")).mkdir(parents=True)
    return {pod_uid(one.name)[:8] for one in PodCgroups(root).find()}


@pytest.mark.parametrize("controller", ["", "memory"], ids=["v2", "v1"])
def test_the_captured_paths_without_the_static_pods(tmp_path, controller):
    paths = captured("kubernetes/cgroup-paths.txt").read_text().split()
    expected = {"0d08203e", "a38c12e8", "a48c12e8", "2942c55e", "ea19ff5d", "4ed02c0b"}
    assert found_under(tmp_path, controller, paths) == expected


def test_a_kubelet_that_runs_in_a_container(tmp_path):
    lines = captured("kubernetes/cgroups_pid_in_kind_pod.txt").read_text().split()
    assert found_under(tmp_path, "memory", [line.split(":")[2] for line in lines if ":memory:" in line]) == {
        "a2830d0d"
    }


def test_the_captured_processes_and_usage(capture):
    root = capture("kubernetes/cgroups-coroot.tar.gz")
    assert {pid: pod_uid((root / f"proc/{pid}/cgroup").read_text()) for pid in (100, 300, 400, 2000)} == {
        100: None,
        300: "6a4ce4a0-ba47-11ea-b2a7-0cc47ac5979e",
        400: "8712f785-1a3e-41ec-a00b-e2dcc77431cb",
        2000: "8833712d-6e69-4f5c-95f3-aebd020ce2e7",
    }
    [stat], reading = root.rglob("cpu.stat"), JobUsageReading(0, "", 0, 0)
    UsageV2(JobCgroup(str(stat.parent), "", ".", 0, None, None), OpenFiles()).fill(reading, None)
    assert (reading.cpu_time_us, reading.mem_with_cache_bytes, reading.mem_limit_bytes) == (
        3795681254,
        48648192,
        None,
    )


def test_a_node_without_a_kubelet_has_no_list_of_pods(tmp_path):
    (tmp_path / "sys/fs/cgroup/system.slice/containerd.service").mkdir(parents=True)
    assert PodCgroups(tmp_path).find() is None
