"""compose.yaml without a Docker engine.

Compose itself reads the file. Each service's exact command, environment, mounts and health check then run as
local processes: bubblewrap gives them their folders and host names, and a namespace their network.
"""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import REPOSITORY, require, wait_until
from tools import local_kafka

pytestmark = pytest.mark.slow

ENTRYPOINT = json.loads(re.search(r"^ENTRYPOINT (.*)", (REPOSITORY / "Dockerfile").read_text(), re.M)[1])
VISIT = "import httpx, sys; print(httpx.get(sys.argv[1], follow_redirects=True).status_code)"


def read_project(*overrides):
    require("docker-compose")
    files = [f"--file={file}" for file in ("compose.yaml", *overrides)]
    command = ["docker-compose", *files, "--profile", "*", "config", "--format", "json"]
    receivers = {"oncall": {"kind": "webhook", "url": "http://127.0.0.1:9093"}}
    environment = os.environ | {"RACKPULSE_RECEIVERS": json.dumps(receivers)}
    return json.loads(subprocess.check_output(command, cwd=REPOSITORY, env=environment))


@pytest.fixture(scope="module")
def services():
    return read_project()["services"]


class Containers:
    def __init__(self, services, network, programs, folder):
        self._services, self._network, self._programs, self._folder = services, network, programs, folder
        (folder / "hosts").write_text(f"127.0.0.1 localhost {os.uname().nodename} {' '.join(services)}\n")

    def _service(self, name):
        return self._services[name.partition(".")[0]]

    def volume(self, name):
        (self._folder / name).mkdir(exist_ok=True)
        return self._folder / name

    def inside(self, name, *command):
        """A name such as `processor.2` is a further container of that service."""
        service = self._service(name)
        image = [
            path for path in Path("/").iterdir() if path.name not in ("dev", "proc", "tmp", "var", "data")
        ]
        mounts = [["--ro-bind-try", path, path] for path in image]
        mounts += [
            ["--dev", "/dev"],
            ["--bind", "/proc", "/proc"],
            ["--bind", self.volume(f"{name}-tmp"), "/tmp"],
        ]
        # These may lie under /tmp or /var.
        mounts += [["--ro-bind-try", path, path] for path in (REPOSITORY, sys.prefix, local_kafka.CACHE)]
        mounts += [["--ro-bind", self._folder / "hosts", "/etc/hosts"]]
        for volume in service.get("volumes", []):
            source = volume["source"] if volume["type"] == "bind" else self.volume(volume["source"])
            source = Path(source, volume.get("volume", {}).get("subpath", ""))
            mounts += [["--ro-bind" if volume.get("read_only") else "--bind", source, volume["target"]]]
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        stand_in = {
            name: os.environ[name] for name in ("LD_LIBRARY_PATH", "STAND_IN_NVML") if name in os.environ
        }
        environment = {"PATH": path, "HOME": "/tmp"} | service.get("environment", {})
        if "deploy" in service:  # As the NVIDIA runtime would bring the driver's library.
            environment |= stand_in
            mounts += [["--ro-bind", folder, folder] for folder in stand_in.values()]
        variables = [f"{key}={value}" for key, value in environment.items()]
        bwrap = ["bwrap", "--cap-drop", "ALL", "--chdir", "/", *(part for mount in mounts for part in mount)]
        return [*self._network.inside, *bwrap, "env", "-i", *variables, *command]

    def is_healthy(self, name):
        kind, *test = (part.replace("$$", "$") for part in self._service(name)["healthcheck"]["test"])
        command = ["sh", "-c", *test] if kind == "CMD-SHELL" else test
        return subprocess.run(self.inside(name, *command), capture_output=True).returncode == 0

    def start(self, name, command=None):
        assert not self.is_healthy(name)
        program = self._programs.start(
            *self.inside(name, *(command or ENTRYPOINT + self._service(name)["command"]))
        )
        wait_until(lambda: program.poll() is not None or self.is_healthy(name))
        assert program.poll() is None, program.output
        return program

    def start_kafka(self):
        """The image's own class turns the variables into a configuration and formats the storage."""
        folder = self.volume("kafka-tmp")
        for name in ("default", "mounted", "final"):
            (folder / name).mkdir()
        for name in ("server.properties", "log4j2.yaml", "tools-log4j2.yaml"):
            (folder / "default" / name).touch()
        options = [f"--{name}-configs-dir=/tmp/{name}" for name in ("default", "mounted", "final")]
        setup = local_kafka.java_command("kafka.docker.KafkaDockerWrapper", "setup", *options)
        subprocess.run(self.inside("kafka", *setup), check=True)
        return self.start("kafka", local_kafka.java_command("kafka.Kafka", "/tmp/final/server.properties"))


def stop(container):
    container.descendants()[0].send_signal(signal.SIGTERM)
    container.finish()


@pytest.fixture
def containers(services, network, programs, tmp_path):
    require("bwrap", "java", "mvn")
    return Containers(services, network, programs, tmp_path)


def test_services_are_pinned_checked_not_root_and_published_on_loopback_only(services):
    assert {name: service.get("profiles") for name, service in services.items()} == {
        **dict.fromkeys(["kafka", "processor", "dashboard", "agent"]),
        "agent-nvidia": ["nvidia"],
        "s3": ["bucket"],
        "bucket-processor": ["bucket"],
        "bucket-dashboard": ["bucket"],
        "demo": ["demo"],
        "notify": ["notify"],
    }
    assert services["kafka"]["image"] == f"apache/kafka:{local_kafka.VERSION}"
    assert all(service["healthcheck"]["test"] and "user" not in service for service in services.values())
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    dockerfile = (REPOSITORY / "Dockerfile").read_text()
    assert re.findall(r"^USER (\d+)$", dockerfile, re.M) == ["10001"]
    assert all(
        re.match(r"python:3\.\d+\.\d+-", image) for image in re.findall(r"^FROM (\S+)", dockerfile, re.M)
    )


def test_kafka_is_closed_to_the_host_unless_it_is_opened_as_the_docs_say(tmp_path):
    project = read_project()
    kafka, network = project["services"]["kafka"], project["networks"]["kafka"]
    assert "ports" not in kafka and list(kafka["networks"]) == ["kafka"]
    assert network["internal"] and network["driver_opts"] == {
        "com.docker.network.bridge.inhibit_ipv4": "true"
    }
    assert project["networks"]["s3"] | {"name": ""} == network | {"name": ""}
    assert "ports" not in project["services"]["s3"]
    for service in project["services"].values():
        assert "RACKPULSE_KAFKA" not in service.get("environment", {}) or "kafka" in service["networks"]

    [override] = re.findall(
        r"```yaml\n(.*?)```", (REPOSITORY / "docs/how-to/deployment.md").read_text(), re.S
    )
    (tmp_path / "override.yaml").write_text(override)
    kafka = read_project(tmp_path / "override.yaml")["services"]["kafka"]
    assert set(kafka["networks"]) == {"kafka", "default"} and kafka["ports"][0]["published"] == "9092"


def test_no_two_services_build_the_same_tag(services):
    command = ["docker-compose", "--profile", "*", "config", "--images"]
    tags = subprocess.check_output(command, cwd=REPOSITORY).split()
    assert len(set(tags)) == len(services)


def test_only_the_agents_share_the_hosts_pid_namespace(services):
    shared = {name: service["pid"] for name, service in services.items() if "pid" in service}
    assert shared == {"agent": "host", "agent-nvidia": "host"}


def test_the_pipelines_services_work_together(containers, nvml):
    containers.start_kafka()
    others = [containers.start(name) for name in ("processor", "dashboard", "notify")]
    visit = ["python", "-c", VISIT]
    for address, status in [("http://127.0.0.1:8501", b"401\n"), (others[1].link, b"200\n")]:
        assert subprocess.check_output(containers.inside("dashboard", *visit, address)) == status
    for name, view in [("agent", "nic where device = 'probe0'"), ("agent-nvidia", "gpu")]:
        agent = containers.start(name)
        counting = containers.inside(
            "dashboard", *ENTRYPOINT, "sql", "--data=/data", "--format=json", f"from {view}"
        )
        wait_until(lambda command=counting: json.loads(subprocess.check_output(command)))
        stop(agent)
    for container in others:
        stop(container)


def test_the_buckets_services_work_together(containers, services):
    require("weed")
    containers.start_kafka()
    containers.start("s3", ["weed", *services["s3"]["command"]])
    processors = [
        containers.start(f"bucket-processor.{one}") for one in range(services["bucket-processor"]["scale"])
    ]
    others = [containers.start(name) for name in ("bucket-dashboard", "agent")]
    assert others[0].link.startswith("http://127.0.0.1:8503")
    counting = containers.inside("bucket-dashboard", *ENTRYPOINT, "sql", "--format=json", "from cpu")
    wait_until(lambda: json.loads(subprocess.check_output(counting)))
    owned = [re.findall(r"partitions: (.*)", one.output)[-1].split(", ") for one in processors]
    assert list(map(len, owned)) == [6, 6]
    for container in (*others, *processors):
        stop(container)


def test_the_demo_service_runs_alone(containers):
    demo = containers.start("demo")
    [store] = containers.volume("demo-tmp").glob("rackpulse-demo-*")
    stop(demo)
    assert "Simulating 16 nodes" in demo.output and not store.exists()
