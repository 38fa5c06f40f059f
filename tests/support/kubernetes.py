"""A real API server with etcd on loopback, and a stand-in for a node's kubelet. No container runs."""

import json
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime

import grpc
import httpx
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.programs import REPOSITORY, require, wait_until
from tests.support.trees import write
from tools.local_kafka import free_port

CHART = REPOSITORY / "deploy/helm/rackpulse"
_CLUSTER_WIDE = ("ClusterRole", "ClusterRoleBinding", "Namespace", "Node", "ResourceSlice")


def render(*values):
    require("helm")
    settings = [f"--set={one}" for one in ("image=rackpulse:test", "kafka=kafka:9092", *values)]
    command = ["helm", "template", "rp", CHART, "--namespace=default", *settings]
    return list(filter(None, yaml.safe_load_all(subprocess.check_output(command))))


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class ApiServer:
    """Its own requests are an administrator's."""

    def __init__(self, folder, programs):
        require("etcd", "kube-apiserver")
        self._folder, self._programs, self._port = folder, programs, free_port()
        self._etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        key = ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
        write(folder, {"accounts.key": key.decode(), "tokens.csv": "admin-token,admin,1,system:masters\n"})
        urls = {"listen-client": self._etcd, "advertise-client": self._etcd, "listen-peer": peers}
        urls["initial-advertise-peer"] = peers
        flags = [f"--{name}-urls={url}" for name, url in urls.items()]
        programs.start("etcd", f"--data-dir={folder}/etcd", f"--initial-cluster=default={peers}", *flags)
        self.url = f"https://127.0.0.1:{self._port}"
        self.start()

    def start(self):
        key = self._folder / "accounts.key"
        self._server = self._programs.start(
            *("kube-apiserver", f"--etcd-servers={self._etcd}", f"--secure-port={self._port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *(f"--cert-dir={self._folder}", f"--token-auth-file={self._folder}/tokens.csv"),
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            *("--service-account-issuer=https://kubernetes.test", "--service-cluster-ip-range=10.96.0.0/24"),
            *("--authorization-mode=RBAC", "--allow-privileged"),
            "--disable-admission-plugins=ServiceAccount",  # No controller makes the default accounts.
        )
        wait_until(self._is_ready)

    def kill(self):
        self._server.kill()
        self._server.wait()

    def _is_ready(self):
        assert self._server.poll() is None, self._server.output
        with suppress(OSError, httpx.HTTPError):
            trusted = ssl.create_default_context(cafile=self._folder / "apiserver.crt")
            headers = {"Authorization": "Bearer admin-token"}
            self._client = httpx.Client(
                base_url=self.url, verify=trusted, headers=headers, trust_env=False, timeout=60
            )
            return (
                self._client.get("/readyz").is_success
                and self._client.get("/api/v1/namespaces/default").is_success
            )
        return False

    def request(self, method, path, body=None, **query):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        query |= (
            {"fieldManager": "kubectl", "fieldValidation": "Strict"} if method in ("POST", "PATCH") else {}
        )
        response = self._client.request(method, path, json=body, params=query, headers={"Content-Type": kind})
        assert response.is_success, response.text
        assert "Warning" not in response.headers, response.headers["Warning"]
        return response.json()

    def create(self, one, **query):
        group = "/api/v1" if one["apiVersion"] == "v1" else f"/apis/{one['apiVersion']}"
        place = "" if one["kind"] in _CLUSTER_WIDE else f"/namespaces/{one['metadata']['namespace']}"
        return self.request("POST", f"{group}{place}/{one['kind'].lower()}s", one, **query)

    def kubeconfig(self, component):
        """Return a file with the credentials of one of the chart's service accounts."""
        path = f"/api/v1/namespaces/default/serviceaccounts/rp-{component}/token"
        token = self.request("POST", path, {"spec": {}})["status"]["token"]
        cluster = {"server": self.url, "certificate-authority": str(self._folder / "apiserver.crt")}
        config = {
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        return write(self._folder, {component: json.dumps(config)}) / component


def pod(name, node="n1", owner=None, labels=(), namespace="default", **requests):
    """`owner` is its kind and name. A request for `gpu` is one for NVIDIA's."""
    gpus = {"nvidia.com/gpu": requests.pop("gpu")} if "gpu" in requests else {}
    container = {"name": "main", "image": "x", "resources": {"requests": requests | gpus, "limits": gpus}}
    metadata = {"name": name, "namespace": namespace, "labels": dict(labels)}
    if owner:
        reference = {
            "apiVersion": "apps/v1",
            "kind": owner[0],
            "name": owner[1],
            "uid": "1",
            "controller": True,
        }
        metadata["ownerReferences"] = [reference]
    spec = {"nodeName": node, "containers": [container], "restartPolicy": "Never"}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def ended(exit_code=0, reason="Completed", at=None):
    state = {"terminated": {"exitCode": exit_code, "reason": reason, "finishedAt": at or now()}}
    status = {"name": "main", "state": state, "image": "x", "imageID": "x", "ready": False, "restartCount": 0}
    return {"phase": "Failed" if exit_code else "Succeeded", "containerStatuses": [status]}


def field(number, *parts):
    """A field of Protocol Buffers that holds text, or a message of these fields."""
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length, left = bytearray(), len(content)
    while left > 127:
        length.append(left & 127 | 128)
        left >>= 7
    return bytes([number << 3 | 2, *length, left]) + content


def device(*ids, resource="nvidia.com/gpu"):
    return field(2, field(1, resource), *(field(2, one) for one in ids))


def claim(driver, pool, name):
    return field(5, field(2, "claim"), field(4, field(2, driver), field(3, pool), field(4, name)))


class Kubelet:
    """Serves the pod-resources API with Google's gRPC. `pods` has the devices by namespace and name."""

    def __init__(self, socket):
        self.socket, self.pods = socket, {}
        self.start()

    def start(self):
        methods = {"List": grpc.unary_unary_rpc_method_handler(self._list)}
        self._server = grpc.server(
            ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
        )
        self._server.add_insecure_port(f"unix:{self.socket}")
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()

    def _list(self, request, context):
        return b"".join(
            field(1, field(1, name), field(2, namespace), field(3, field(1, "main"), devices))
            for (namespace, name), devices in list(self.pods.items())
        )


def pod_cgroup(root, uid, cpu_s=0, memory_bytes=2**30, pid=1):
    """Make or update a burstable pod's cgroups, as the systemd driver has them under version 2."""
    name = f"kubepods-burstable-pod{uid.replace('-', '_')}.slice"
    folder = root / "sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice" / name
    files = {
        "cpu.stat": f"usage_usec {round(cpu_s * 1e6)}\nuser_usec 0\n",
        "memory.stat": f"anon {memory_bytes}\n",
        "memory.events": "oom_kill 0\n",
        "cri-containerd-1.scope/cgroup.procs": pid,
    }
    write(root, {f"proc/{pid}/cgroup": f"0::/../{name}/cri-containerd-1.scope\n"})
    return write(folder, files)
