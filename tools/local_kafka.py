"""Run real Apache Kafka on loopback, for `make kafka` and the tests. Needs Java 17+ and Maven."""

import argparse
import base64
import fcntl
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

VERSION = "4.4.0"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "rackpulse")

_POM = f"""<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>rackpulse</groupId><artifactId>local-kafka</artifactId><version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>{VERSION}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
"""


def resolve_jars() -> Path:
    """The folder with the broker's jars, which Maven fills on first use."""
    jars = CACHE / f"kafka-{VERSION}"
    if not jars.is_dir():
        CACHE.mkdir(parents=True, exist_ok=True)
        with (CACHE / "kafka.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Several tests may start their brokers at once.
            if not jars.is_dir():
                _fetch(jars)
    return jars


def _fetch(jars: Path) -> None:
    print(f"Fetching Kafka {VERSION} into {jars}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        Path(scratch, "pom.xml").write_text(_POM)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        subprocess.run(["mvn", "-B", "-q", goal, "-DoutputDirectory=jars"], cwd=scratch, check=True)
        Path(scratch, "jars").rename(jars)


def java_command(main_class: str, *arguments: str, more_options: Sequence[str] = ()) -> list[str]:
    # A small heap and the quick compiler halve the time to start.
    options = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    logging = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
    return ["java", *options, logging, *more_options, "-cp", f"{resolve_jars()}/*", main_class, *arguments]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Extras(NamedTuple):
    """What a broker has beside its open listener."""

    listeners: Mapping[str, int] = {}
    """Ports by name."""
    properties: Mapping[str, object] = {}
    format_options: Sequence[str] = ()
    java_options: Sequence[str] = ()


def prepare(folder: Path, port: int, extras: Extras | None = None) -> list[str]:
    """Configure and format a one-node KRaft cluster in `folder`, and give the command that runs it."""
    extras = extras or Extras()
    ports = {"PLAINTEXT": port, **extras.listeners}
    ports["CONTROLLER"] = next(free for free in iter(free_port, 0) if free not in ports.values())
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "listeners": ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items()),
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@127.0.0.1:{ports['CONTROLLER']}",
        "log.dirs": folder / "log",
        "auto.create.topics.enable": "false",
        "group.initial.rebalance.delay.ms": 0,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        **extras.properties,
    }
    folder.mkdir(parents=True, exist_ok=True)
    properties = folder / "server.properties"
    properties.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    if not (folder / "log" / "meta.properties").exists():
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={properties}", *extras.format_options]
        subprocess.run(
            java_command("kafka.tools.StorageTool", *arguments), check=True, stdout=subprocess.PIPE
        )
    return java_command("kafka.Kafka", str(properties), more_options=extras.java_options)


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def start(folder: Path, port: int, extras: Extras | None = None) -> subprocess.Popen[bytes]:
    """Start the broker and wait until it listens."""
    broker = subprocess.Popen(prepare(folder, port, extras))
    deadline_s = time.monotonic() + 90
    while not all(map(is_listening, [port, *(extras.listeners.values() if extras else ())])):
        if broker.poll() is not None or time.monotonic() > deadline_s:
            broker.kill()
            raise RuntimeError("Kafka did not start; its log is above")
        time.sleep(0.1)
    return broker


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--data", type=Path, default=CACHE / "kafka-data", help="where topics are kept")
    options = parser.parse_args()
    for program in ("java", "mvn"):
        if not shutil.which(program):
            sys.exit(f"Error: {program} is not installed; a local Kafka needs Java 17+ and Maven")
    if is_listening(options.port):
        sys.exit(f"Error: port {options.port} is already in use")
    command = prepare(options.data.absolute(), options.port)
    print(f"Kafka {VERSION} starts on 127.0.0.1:{options.port}, with its data in {options.data}", flush=True)
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
