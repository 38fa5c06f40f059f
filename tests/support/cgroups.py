"""A made-up node with Slurm's jobs in its cgroups."""

import os
import shutil

from tests.support.trees import write


class Tree:
    """A node with 8 CPUs and 64 GiB that has been up for 1,000 s, with Slurm on cgroup v2."""

    def __init__(self, root):
        self.root = root
        self.scope = root / "sys/fs/cgroup/system.slice/slurmstepd.scope"
        cpus = "".join(f"cpu{cpu} 1 0 1 1 0 0 0 0 0 0\n" for cpu in ["", *range(8)])
        host = {"proc/stat": cpus, "proc/uptime": "1000.00 1.00\n", "etc/passwd": "ada:x:1000:1000\n"}
        write(root, host | {"proc/meminfo": f"MemTotal: {64 * 2**20} kB\n"})
        write(self.scope, {"cpuset.cpus.effective": "0-7\n", "system/cgroup.procs": "9\n"})
        self._last_pid = 100

    def process(self, cgroup, name, uid=0, started_s=900, title="", **variables):
        pid = self._last_pid = self._last_pid + 1
        files = {
            "status": f"Name:\t{name}\nUmask:\t0022\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\n",
            "stat": f"{pid} ({name}) S{' 0' * 18} {started_s * os.sysconf('SC_CLK_TCK')} 0 0\n",
            "cmdline": f"{title or name}\0",
            "environ": "".join(f"{name}={value}\0" for name, value in variables.items()),
            "cgroup": f"0::/{cgroup.relative_to(self.root / 'sys/fs/cgroup')}\n",
        }
        write(self.root / f"proc/{pid}", files)
        cgroup.mkdir(parents=True, exist_ok=True)
        with (cgroup / "cgroup.procs").open("a") as members:
            print(pid, file=members)
        return pid

    def allocate(self, job_id, cpus="", name=None):
        """A job that has only its extern step."""
        folder = self.scope / (name or f"job_{job_id}")
        files = {
            "cpuset.cpus": f"{cpus}\n",
            "cpuset.cpus.effective": f"{cpus or '0-7'}\n",
            "cpu.stat": "usage_usec 7000000\nuser_usec 5000000\nsystem_usec 2000000\n",
            "memory.stat": "anon 3000\nfile 9000\nshmem 500\nanon_thp 7\nshmem_thp 7\n",
            "memory.current": "12000\n",
            "memory.max": "max\n",
            "memory.events": "oom 5\noom_kill 2\noom_group_kill 0\n",
        }
        write(folder, files)
        self.process(folder / "step_extern/slurm", "slurmstepd", title=f"slurmstepd: [{job_id}.extern]")
        self.process(folder / "step_extern/user/task_special", "sleep")
        return folder

    def task(self, job_id, step="batch", uid=1000, name=None, **variables):
        cgroup = self.scope / (name or f"job_{job_id}") / f"step_{step}/user/task_0"
        return self.process(cgroup, "sh", uid, 950, **{"SLURM_JOB_ID": job_id} | variables)

    def job(self, job_id, cpus="", **variables):
        """Gives its task's pid."""
        self.allocate(job_id, cpus)
        return self.task(job_id, **variables)

    def end(self, job_id):
        shutil.rmtree(self.scope / f"job_{job_id}")
