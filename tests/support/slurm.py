"""A real Slurm cluster of one node.

It has its own network, `/run` and cgroup root. So several can run at once, an agent inside sees only this
one's jobs and interfaces, and an agent outside sees none.
"""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support.programs import require, unavailable, wait_until
from tests.support.trees import write

_CGROUPS = Path("/sys/fs/cgroup")
_CONTROLLERS = ("cpuacct", "cpuset", "devices", "freezer", "memory")

_SLURM_CONF = """
ClusterName=test
SlurmctldHost={host}(10.99.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket,cred_expire=30
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg={folder}/mailprog
MpiDefault=none
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/cgroup
PrologFlags=Contain
Prolog={folder}/prolog
HealthCheckProgram={folder}/healthcheck
HealthCheckInterval=2
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=200
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MessageTimeout=60
KillWait=2
MinJobAge=3600
ReturnToService=2
GresTypes=gpu
NodeName={node} NodeHostname={host} NodeAddr=10.99.0.1 {hardware} Gres=gpu:{gpus}
PartitionName=main Nodes={node} Default=YES
PartitionName=shared Nodes={node} OverSubscribe=FORCE:16
"""

# Slurm's name look-up fails unless some interface other than the loopback has an address.
_BOOT = """
set -e
ip link set lo up
ip link add slurm0 type veth peer name slurm1
ip address add 10.99.0.1/24 dev slurm0
ip link set slurm0 up
ip link set slurm1 up
mount -t tmpfs tmpfs /run
mount --mkdir -t sysfs sysfs /run/sys
for folder in class/net devices/virtual/net; do mount --bind /run/sys/$folder /sys/$folder; done
for cgroup in "$@"; do mount --bind "$cgroup" "${cgroup%/*}"; done
munged --foreground --force --key-file=munge.key --socket="$PWD/munge.socket" --pid-file=munged.pid \\
    --seed-file=munged.seed &
until [ -S munge.socket ]; do kill -0 $!; sleep 0.05; done
slurmctld -D &
until sinfo > /dev/null 2>&1; do kill -0 $!; sleep 0.05; done
slurmd -D -N "$NODE" &
read -r _ || kill $(jobs -p)
"""


def require_slurm():
    require("munged", "slurmctld", "slurmd", "sbatch", "ip", "unshare", "nsenter")
    if os.geteuid() != 0 or not all((_CGROUPS / name / "tasks").exists() for name in _CONTROLLERS):
        unavailable("running Slurm needs root and cgroup v1")


class Slurm:
    """Partition `main` gives each job cores of its own. In `shared`, up to 16 jobs get the same ones.

    Jobs have 200 MB for each CPU unless they ask. The GPUs are fakes: as many as the NVML stand-in has.
    """

    node = "node1"
    gpus = 2

    def __enter__(self):
        require_slurm()
        with ExitStack() as stack:
            # Not pytest's folder, which is closed to the users of jobs, and too deep for a socket.
            self.folder = Path(tempfile.mkdtemp(prefix="rackpulse-slurm-"))
            stack.callback(shutil.rmtree, self.folder)
            self._configure()
            cgroups = sorted({(_CGROUPS / name).resolve() / self.folder.name for name in _CONTROLLERS})
            for cgroup in cgroups:
                cgroup.mkdir()
                stack.callback(wait_until, lambda cgroup=cgroup: _remove(cgroup))
            for name in ("cpuset.cpus", "cpuset.mems"):
                inherited = (_CGROUPS / "cpuset" / name).read_text()
                (_CGROUPS / "cpuset" / self.folder.name / name).write_text(inherited)
            resident = stack.enter_context(self._boot(cgroups))
            self.root = Path(f"/proc/{resident.pid}/root")
            """The node's files as seen from outside: an agent's `root`."""
            self.inside = ["nsenter", f"--target={resident.pid}", "--net", "--mount", "--cgroup", "--wd=."]
            """Comes before a command that is to run on the node, with `environment`."""
            wait_until(lambda: resident.poll() is not None or "slurmd started" in self.log)
            assert resident.poll() is None, self.log
            wait_until(lambda: self.run("sinfo", "-h", "-p", "main", "-o", "%t") == "idle")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def environment(self):
        outside = {name: value for name, value in os.environ.items() if not name.startswith("SLURM_")}
        return outside | {"SLURM_CONF": str(self.folder / "slurm.conf")}

    @property
    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def run(self, *command, **options):
        """The output of a command on the node."""
        command = [*self.inside, *map(str, command)]
        result = subprocess.run(
            command, env=self.environment, capture_output=True, text=True, timeout=120, **options
        )
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def sbatch(self, script, *options):
        """Submit lines of shell, and give the job's id."""
        places = [f"--chdir={self.folder}/jobs", "--output=%j.out"]
        return self.run("sbatch", "--parsable", *places, *options, input=f"#!/bin/sh\n{script}\n")

    def output(self, job_id):
        with suppress(FileNotFoundError):
            return (self.folder / f"jobs/{job_id}.out").read_text()
        return ""

    def state(self, job_id):
        return self.run("squeue", "-h", "--states=all", "-j", job_id, "-o", "%T")

    def wait_for(self, job_id, *states):
        wait_until(lambda: self.state(job_id) in states)

    def requeue(self, job_id):
        """Without the wait that Slurm would impose before the next run."""
        self.run("scontrol", "requeue", job_id)
        self.wait_for(job_id, "PENDING")
        self.run("scontrol", "update", f"JobId={job_id}", "StartTime=now+2")

    def cgroup(self, job_id, controller):
        """The folder with the kernel's own accounting of a running job."""
        [folder] = self.root.glob(f"sys/fs/cgroup/{controller}/slurm*/uid_*/job_{job_id}")
        return folder

    def set_prolog(self, script, name="prolog"):
        (write(self.folder, {name: script}) / name).chmod(0o755)

    def set_health_check(self, script):
        self.set_prolog(script, "healthcheck")

    def set_mail_program(self, script):
        self.set_prolog(script, "mailprog")

    def node_state(self):
        """The node's state and its reason, in sinfo's words."""
        return tuple(self.run("sinfo", "-h", "-p", "main", "-o", "%T|%E").split("|", 1))

    def reset(self):
        """Cancel every job, and wait until the node is idle and in service."""
        if job_ids := self.run("squeue", "-h", "-o", "%A").split():
            self.run("scancel", "--quiet", *job_ids)
            wait_until(lambda: not self.run("squeue", "-h"))
        self.set_prolog("#!/bin/sh\n")
        self.set_health_check("#!/bin/sh\n")
        self.set_mail_program("#!/bin/sh\n")
        if self.node_state()[1] != "none":
            self.run("scontrol", "update", f"NodeName={self.node}", "State=RESUME")
            wait_until(lambda: self.node_state() == ("idle", "none"))

    def _configure(self):
        detected = subprocess.run(["slurmd", "-C"], capture_output=True, text=True, check=True).stdout
        slurm_conf = _SLURM_CONF.format(
            folder=self.folder,
            host=socket.gethostname().partition(".")[0],
            node=self.node,
            hardware=detected.splitlines()[0].partition(" ")[2],
            gpus=self.gpus,
        )
        files = {
            "slurm.conf": slurm_conf,
            "cgroup.conf": "CgroupPlugin=cgroup/v1\nConstrainCores=yes\nConstrainRAMSpace=yes\n",
            "gres.conf": f"Name=gpu File={self.folder}/nvidia[0-{self.gpus - 1}]\n",
            "munge.key": os.urandom(32).hex(),
        }
        write(self.folder, files)
        for index in range(self.gpus):
            (self.folder / f"nvidia{index}").symlink_to("/dev/null")  # Slurm insists on a device.
        self.set_prolog("#!/bin/sh\n")
        self.set_health_check("#!/bin/sh\n")
        self.set_mail_program("#!/bin/sh\n")
        for name in ("state", "spool", "jobs"):
            (self.folder / name).mkdir()
        for name, mode in {".": 0o755, "jobs": 0o1777, "munge.key": 0o600}.items():
            (self.folder / name).chmod(mode)

    def _boot(self, cgroups):
        """The daemons end when this process's input closes, even if the tests are killed."""
        join = "".join(f"echo $$ > {cgroup}/cgroup.procs && " for cgroup in cgroups)
        isolated = ["unshare", "--net", "--mount", "--cgroup", "bash", "-c", _BOOT, "boot", *cgroups]
        with (self.folder / "log").open("w") as log:
            return subprocess.Popen(
                ["sh", "-c", join + 'exec "$@"', "join", *isolated],
                cwd=self.folder,
                env=self.environment | {"NODE": self.node},
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def _remove(cgroup):
    """End what the cluster has left in its own cgroup, and say whether that is gone."""
    for folder, _, _ in os.walk(cgroup, topdown=False):
        with suppress(OSError):
            for pid in Path(folder, "cgroup.procs").read_text().split():
                os.kill(int(pid), signal.SIGKILL)
            os.rmdir(folder)
    return not cgroup.exists()
