import os
import subprocess
import sys
import uuid
from pathlib import Path

from tests.support.programs import require, unavailable

_SEND = """
import socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
for _ in range(int(sys.argv[1])):
    sender.sendto(bytes(1000), ("10.99.0.2", 9))
"""


class PrivateNetwork:
    """A network namespace whose interface `probe0` is silent unless `send` is called."""

    def __enter__(self):
        require("ip")
        name = f"rackpulse-{uuid.uuid4().hex[:8]}"
        if os.geteuid() != 0 or subprocess.run(["ip", "netns", "add", name]).returncode:
            unavailable("making a network namespace needs root")
        self._name = name
        self.inside = ["ip", "netns", "exec", name]
        setup = """
            ip link set lo up
            ip link add probe0 type veth peer name probe1 address 02:00:00:00:00:02
            for end in probe0 probe1; do
                ip link set $end addrgenmode none 2> /dev/null
                ip link set $end up
            done
            ip address add 10.99.0.1/24 dev probe0
            ip neighbour add 10.99.0.2 lladdr 02:00:00:00:00:02 dev probe0
            echo ready
            exec cat
        """
        command = [*self.inside, "sh", "-c", setup]
        self._resident = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._resident.stdout.readline() == b"ready\n"
        self.root = Path(f"/proc/{self._resident.pid}/root")
        return self

    def __exit__(self, *_):
        self._resident.communicate()
        subprocess.run(["ip", "netns", "delete", self._name], check=True)

    def run(self, *command):
        subprocess.run([*self.inside, *command], check=True)

    def send(self, datagrams):
        self.run(sys.executable, "-c", _SEND, str(datagrams))

    def tx_bytes(self):
        return int((self.root / "sys/class/net/probe0/statistics/tx_bytes").read_text())
