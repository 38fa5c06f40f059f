"""Real Slurm and real ssh on the nodes of a `Fabric`. Its switch is their login node."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.programs import require, wait_until
from tests.support.trees import write

_LOGIN_ADDRESS = "10.77.0.254"
_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}({address})
SlurmUser=root
AuthType=auth/none
CredType=cred/none
StateSaveLocation={folder}
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
MailProg=/bin/true
ProctrackType=proctrack/pgid
SchedulerParameters=sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
{nodes}
PartitionName=main Nodes=ALL Default=YES
"""
_SSHD_CONFIG = """
HostKey {folder}/key
AuthorizedKeysFile {folder}/key.pub
PidFile none
StrictModes no
ForceCommand printf 'Welcome, with no line end'; eval "$SSH_ORIGINAL_COMMAND"
"""
_SSH_CONFIG = """
IdentityFile {folder}/key
UserKnownHostsFile {folder}/known_hosts
StrictHostKeyChecking accept-new
"""


class _Service:
    def __init__(self, fabric, folder):
        self._fabric, self._folder = fabric, folder
        self._environment = {
            name: value for name, value in os.environ.items() if not name.startswith("SLURM_")
        }
        self._daemons = []
        fabric.run("switch", f"ip address add {_LOGIN_ADDRESS}/24 dev bridge0")

    def run(self, *command):
        command = [*self._fabric.inside("switch"), *map(str, command)]
        return subprocess.run(command, env=self._environment, capture_output=True, text=True, timeout=120)

    def _start(self, node, *command):
        inside = ["nsenter", f"--net={self._fabric.namespace(node)}"]  # Slurm needs this machine's /sys.
        self._daemons.append(subprocess.Popen([*inside, *command], env=self._environment))

    def __exit__(self, *_):
        for process in self._fabric.processes("switch", *self._fabric.nodes):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        for daemon in self._daemons:
            daemon.wait()


class FabricSlurm(_Service):
    def __init__(self, fabric):
        require("slurmctld", "slurmd", "srun")
        # Not pytest's folder, which is too deep for a socket.
        super().__init__(fabric, Path(tempfile.mkdtemp(prefix="rackpulse-slurm-")))

    def __enter__(self):
        fabric = self._fabric
        nodes = "\n".join(f"NodeName={node} NodeAddr={fabric.address(node)}" for node in fabric.nodes)
        host = socket.gethostname().partition(".")[0]
        text = _SLURM_CONF.format(host=host, address=_LOGIN_ADDRESS, folder=self._folder, nodes=nodes)
        self._environment["SLURM_CONF"] = str(write(self._folder, {"slurm.conf": text}) / "slurm.conf")
        self._start("switch", "slurmctld", "-D")
        wait_until(lambda: self.run("sinfo").returncode == 0)
        for node in fabric.nodes:
            self._start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: self.run("sinfo", "-h", "-o", "%t").stdout == "idle\n")
        return self

    def __exit__(self, *_):
        super().__exit__()
        shutil.rmtree(self._folder)


class FabricSsh(_Service):
    def __enter__(self):
        require("ssh", "sshd", "ssh-keygen")
        fabric, folder = self._fabric, self._folder
        hosts = "".join(f"Host {node}\nHostName {fabric.address(node)}\n" for node in fabric.nodes)
        files = {
            "sshd_config": _SSHD_CONFIG.format(folder=folder),
            "ssh_config": _SSH_CONFIG.format(folder=folder) + hosts,
            "bin/ssh": f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n',
        }
        (write(folder, files) / "bin/ssh").chmod(0o755)
        self._environment["PATH"] = f"{folder}/bin:{os.environ['PATH']}"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        sshd = f"{shutil.which('sshd')} -D -e -f {folder}/sshd_config"
        serve = f"mount -t tmpfs tmpfs /run; mkdir /run/sshd; exec {sshd}"
        for node in fabric.nodes:
            self._start(node, "unshare", "--mount", "sh", "-ec", serve)
        for node in fabric.nodes:
            wait_until(lambda node=node: self.run("ssh", node, "true").returncode == 0)
        return self
