"""Network namespaces on a bridge, whose links `tc` shapes. All traffic is real, and stays among them."""

import os
import subprocess
import uuid

import psutil

from tests.support.programs import require, unavailable

RATE_MBPS = 100
PAYLOAD_SHARE = 1448 / 1514
"""Of a full frame, after the Ethernet, IP and TCP headers with timestamps."""


class Fabric:
    """Nodes `n1`, `n2`, ... with the addresses 10.77.0.1, 10.77.0.2, ... on `eth0`."""

    def __init__(self, count):
        self.nodes = [f"n{number}" for number in range(1, count + 1)]
        self.hostlist = f"n[1-{count}]"
        self._prefix = f"rackpulse-{uuid.uuid4().hex[:8]}-"
        self.launcher = f"ip netns exec {self._prefix}{{node}}"

    def __enter__(self):
        require("ip", "tc")
        if os.geteuid() != 0 or subprocess.run(["ip", "netns", "add", self._prefix + "switch"]).returncode:
            unavailable("making a network namespace needs root")
        self.run("switch", "ip link add bridge0 type bridge; ip link set bridge0 up; ip link set lo up")
        for node in self.nodes:
            subprocess.run(["ip", "netns", "add", self._prefix + node], check=True)
            self.run(
                "switch",
                f"""ip link add to-{node} type veth peer name eth0 netns {self._prefix}{node}
                ip link set to-{node} master bridge0 up""",
            )
            self.run(
                node,
                f"ip link set lo up; ip address add {self.address(node)}/24 dev eth0; ip link set eth0 up",
            )
            self.shape(node, RATE_MBPS)
        return self

    def __exit__(self, *_):
        for name in [*self.nodes, "switch"]:
            subprocess.run(["ip", "netns", "delete", self._prefix + name])

    def inside(self, node):
        return ["ip", "netns", "exec", self._prefix + node]

    def namespace(self, node):
        return f"/run/netns/{self._prefix}{node}"

    def run(self, node, script):
        subprocess.run([*self.inside(node), "sh", "-ec", script], check=True)

    def address(self, node):
        return f"10.77.0.{node.removeprefix('n')}"

    def shape(self, node, rate_mbps):
        """What the node sends."""
        self.run(
            node,
            f"""tc qdisc del dev eth0 root 2> /dev/null || true
            tc qdisc add dev eth0 root handle 1: htb default 1 r2q 1000
            tc class add dev eth0 parent 1: classid 1:1 htb rate {rate_mbps}mbit burst 64k cburst 64k""",
        )

    def shape_towards(self, node, rate_mbps):
        """What the node receives."""
        self.run(
            "switch", f"tc qdisc replace dev to-{node} root tbf rate {rate_mbps}mbit burst 64k latency 50ms"
        )

    def shape_pair(self, node, peer, rate_mbps):
        for sender, receiver in [(node, peer), (peer, node)]:
            self.run(
                sender,
                f"""tc class add dev eth0 parent 1: classid 1:2 htb rate {rate_mbps}mbit burst 64k cburst 64k
                tc filter add dev eth0 parent 1: u32 match ip dst {self.address(receiver)} flowid 1:2""",
            )

    def processes(self, *nodes):
        """All that run in these nodes, or in any."""
        listings = (["ip", "netns", "pids", self._prefix + node] for node in nodes or self.nodes)
        return [psutil.Process(int(pid)) for one in listings for pid in subprocess.check_output(one).split()]
