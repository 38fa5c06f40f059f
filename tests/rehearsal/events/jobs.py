"""Jobs that come, fail and end."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.rehearsal.truth import JobCpuTime, Range

_EXIT_S = 0.1
"""The CPU time that a job's shell and slurmstepd may take after our last look at its cgroup."""
# Each line of input is a command, so the job does nothing between two of them.
_SCRIPT = 'while read -r line; do eval "$line"; done < {pipe}'
_BURN = "i=0; while [ $i -lt {rounds} ]; do i=$((i + 1)); done"


class _Job:
    def __init__(self, site, pipe, *options):
        self._site, self._slurm, self._pipe = site, site.slurm, pipe
        self.run, self._commands = 0, 0
        self.id = self._slurm.sbatch(
            _SCRIPT.format(pipe=pipe.name), "--partition=shared", "--open-mode=append", *options
        )

    def tell(self, command):
        print(command, file=self._pipe, flush=True)

    def do(self, command):
        self._commands += 1
        self.tell(f"{command}; echo done")
        self._site.until(
            f"job {self.id} answers", lambda: self._slurm.output(self.id).count("done") == self._commands
        )

    def work(self, chance):
        """It is idle until the agent has read it, burns CPU time, and idles until it has been read again."""
        self.do(":")
        self._until_read()
        before_s = self._cpu_time_s()
        self.do(_BURN.format(rounds=chance.randint(200_000, 400_000)))
        self._site.sleep(chance.uniform(0, 10))
        least_s = self._cpu_time_s()
        self._until_read()
        self._site.until(f"the poller reports job {self.id}", self._is_polled)
        most_s = self._cpu_time_s() + _EXIT_S
        self._site.truth.job_cpu_times[self.id, self.run] = JobCpuTime(
            Range(least_s, most_s), Range(least_s - before_s, most_s)
        )

    def until_ended(self, state):
        self._site.until(f"job {self.id} is {state}", lambda: self._slurm.state(self.id) == state, 2)

    def _cpu_time_s(self):
        return int((self._slurm.cgroup(self.id, "cpuacct") / "cpuacct.usage").read_text()) / 1e9

    def _until_read(self):
        def matches(reading):
            return reading.job_id == self.id and reading.busy_us is not None

        self._site.until_read(self._slurm.node, "job_usage", f"job {self.id}", matches, 2)

    def _is_polled(self):
        samples = self._site.topics.samples[self._slurm.node]
        return any(
            (record.job_id, record.run) == (self.id, self.run)
            for one in reversed(samples)
            for record in one.message.job_records
        )


@contextmanager
def _job(site, *options):
    with tempfile.TemporaryDirectory(dir=site.slurm.folder) as folder:
        os.mkfifo(path := Path(folder, "commands"))
        with open(path, "w", opener=lambda name, _: os.open(name, os.O_RDWR)) as pipe:
            yield _Job(site, pipe, *options)


def _set_gpu(site, job, busy_pct):
    nvml = site.real_node.folder / "nvml"
    job.tell(f"echo {busy_pct} > {nvml}/job{job.id}; mv {nvml}/job{job.id} {nvml}/$SLURM_JOB_GPUS.busy")


def job_completes(site, chance):
    with _job(site) as job:
        job.work(chance)
        job.tell("exit 0")
        job.until_ended("COMPLETED")


def gpu_job_fails(site, chance):
    with _job(site, "--gres=gpu:1") as job:
        _set_gpu(site, job, 100)
        job.work(chance)
        job.tell("exit 3")
        job.until_ended("FAILED")


def job_is_cancelled(site, chance):
    with _job(site) as job:
        job.work(chance)
        site.slurm.run("scancel", job.id)
        job.until_ended("CANCELLED")


def job_times_out(site, chance):
    with _job(site, "--time=60") as job:
        job.work(chance)
        site.slurm.run("scontrol", "update", f"JobId={job.id}", "EndTime=now+5")
        job.until_ended("TIMEOUT")


def job_is_requeued(site, chance):
    with _job(site, "--requeue") as job:
        job.work(chance)
        site.slurm.requeue(job.id)
        site.truth.job_states[job.id, 0] = "REQUEUED"
        job.run = 1
        job.work(chance)
        job.tell("exit 0")
        job.until_ended("COMPLETED")


def array_of_short_tasks(site, chance):
    """Some are over between two ticks, and every fifth fails."""
    script = "sleep $((SLURM_ARRAY_TASK_ID % 4)); [ $((SLURM_ARRAY_TASK_ID % 5)) != 0 ]"
    job_id = site.slurm.sbatch(script, "--partition=shared", f"--array=1-{chance.randint(10, 30)}%6")
    site.until(f"the array {job_id} ends", lambda: not site.slurm.run("squeue", "-h", "-j", job_id), 3)


def idle_gpu_job(site, _):
    """It shows that the job rules are at work."""
    with _job(site, "--gres=gpu:1") as job, site.causing("job_idle_gpus", job_id=job.id) as cause:
        _set_gpu(site, job, 0)
        site.until_raised(cause)
        job.tell("exit 0")
        job.until_ended("COMPLETED")


def note_final_states(site):
    """Slurm forgets a job an hour after its end, so this is asked now and then."""
    fields = "JobID: ,RestartCnt: ,State: "
    ended = "COMPLETED,FAILED,CANCELLED,TIMEOUT,NODE_FAIL,OUT_OF_MEMORY"
    for line in site.slurm.run("squeue", "-h", f"--states={ended}", f"--Format={fields}").splitlines():
        job_id, run, state = line.split()
        site.truth.job_states[job_id, int(run)] = state
