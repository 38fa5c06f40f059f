"""Run SeaweedFS as an S3 server on loopback, for `make s3` and the tests. Needs its program `weed`."""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import httpx
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tools.local_kafka import CACHE, free_port, is_listening

BUCKET = "rackpulse"
KEY_ID, SECRET_KEY = "local-key-id", "local-secret-key"
_PARTS = ("master", "volume", "filer")
_START_TIMEOUT_S = 120


class S3Server:
    """It keeps its ports and its objects when it is killed and started again."""

    def __init__(self, folder: Path, port: int | None = None) -> None:
        self._folder = folder
        self._process: subprocess.Popen[bytes] | None = None
        names = [*(f"{part}.port" for part in _PARTS), *(f"{part}.port.grpc" for part in (*_PARTS, "s3"))]
        names.append("metricsPort")
        ports: set[int] = set()
        while len(ports) <= len(names):
            ports |= {free_port()} - {port or 0}
        self.port = port or ports.pop()
        self._ports = dict(zip(names, ports, strict=False)) | {"s3.port": self.port}

    @property
    def environment(self) -> dict[str, str]:
        """The variables that a client needs."""
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def start(self) -> None:
        """Return once the bucket takes objects."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with (self._folder / "weed.log").open("a") as log:
            self._process = subprocess.Popen(self._command(), cwd=self._folder, stdout=log, stderr=log)
        deadline_s = time.monotonic() + _START_TIMEOUT_S
        while not self._takes_objects():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                self.kill()
                raise RuntimeError(f"SeaweedFS did not start; see {self._folder / 'weed.log'}")
            time.sleep(0.2)

    def count_requests(self) -> Counter[str]:
        """Return the requests since the start, by kind, as the server has counted them."""
        metrics = httpx.get(f"http://127.0.0.1:{self._ports['metricsPort']}/metrics", trust_env=False).text
        counts = Counter[str]()
        for kind, count in re.findall(r'^SeaweedFS_s3_request_total\{.*type="(\w+)"\} (\S+)', metrics, re.M):
            counts[kind] += round(float(count))
        return counts

    def wait(self) -> None:
        assert self._process
        self._process.wait()

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def _command(self) -> list[str]:
        user = {"name": "local", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET_KEY}]}
        users = self._folder / "users.json"
        users.write_text(json.dumps({"identities": [user | {"actions": ["Admin", "Read", "List", "Write"]}]}))
        options = self._ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": self._folder,
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 4096,
            "volume.max": 64,
            "volume.preStopSeconds": 0,
            "s3.config": users,
            "s3.port.iceberg": 0,
            # By default, these sockets are in /tmp.
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
        }
        return ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]

    def _takes_objects(self) -> bool:
        client = S3Store(
            BUCKET,
            endpoint=self.environment["AWS_ENDPOINT_URL"],
            access_key_id=KEY_ID,
            secret_access_key=SECRET_KEY,
            client_options={"allow_http": True, "timeout": "5s"},
            retry_config={"max_retries": 0},
        )
        with suppress(httpx.HTTPError, BaseError, OSError):
            # To SeaweedFS, a bucket is a folder below /buckets.
            httpx.post(f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{BUCKET}/", trust_env=False)
            for _ in range(2):  # A new server takes one object, and then waits 15 s for more volume servers.
                client.put("ready", b"ready")
            client.delete("ready")
            return True
        return False


@contextmanager
def running_s3(folder: Path) -> Iterator[S3Server]:
    """Run a server for this process and its children, which also keep their cache in `folder`."""
    server = S3Server(folder / "s3")
    local_folders = dict.fromkeys(["XDG_CACHE_HOME", "XDG_STATE_HOME"], str(folder))
    server.start()
    try:
        with patch.dict(os.environ, server.environment | local_folders):
            yield server
    finally:
        server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8333)
    parser.add_argument("--data", type=Path, default=CACHE / "s3-data", help="where objects are kept")
    options = parser.parse_args()
    if not shutil.which("weed"):
        sys.exit("Error: weed is not installed; it is in the package seaweedfs of conda-forge")
    if is_listening(options.port):
        sys.exit(f"Error: port {options.port} is already in use")
    server = S3Server(options.data.absolute(), options.port)
    print(f"SeaweedFS starts, with its data in {options.data}", flush=True)
    try:
        server.start()
        variables = " ".join(f"{name}={value}" for name, value in server.environment.items())
        print(f"Ready. In another terminal:\n  export {variables}", flush=True)
        print(f"  rackpulse up --data s3://{BUCKET}/store", flush=True)
        server.wait()
    except KeyboardInterrupt:  # The server has had the signal too.
        server.wait()


if __name__ == "__main__":
    main()
