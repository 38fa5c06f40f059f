import json
import re
import subprocess
import sys

from rackpulse.producers.runtime.timer import monotonic_us
from tests.support.programs import RACKPULSE, REPOSITORY, require, wait_until

MIB = 2**20
WAIT = "echo ready; exec sleep 600"


def submit(slurm, script, *options):
    job_id = slurm.sbatch(script, *options)
    wait_until(lambda: "ready" in slurm.output(job_id))
    return job_id


def python(code):
    return f"{sys.executable} -S -c '{code}'"


def test_jobs_give_the_kernels_own_figures(slurm, start):
    agent, submitted_us = start(slurm.root), monotonic_us()
    assert (agent.tick().cpu[0].jobs, agent.tick().cpu[0].reserved_cores) == (0, 0)
    hold = 'import time; held = b"x" * 100 * 2**20; print("ready", flush=True); time.sleep(600)'
    cache = "head -c 100M /dev/zero > cached"
    holder = slurm.sbatch(f"{cache}; {python(hold)}", "--partition=shared", "--mem=300M", "-c2")
    sleeper = slurm.sbatch(WAIT, "--partition=shared", "--uid=nobody")
    agent.until(lambda _: "ready" in slurm.output(holder) and "ready" in slurm.output(sleeper))

    # The kernel brings memory.stat up to date with some delay.
    wait_until(lambda: (agent.jobs()[holder].mem_used_bytes or 0) >= 100 * MIB)

    def kernel(controller, file):
        return int((slurm.cgroup(holder, controller) / file).read_text())

    def allocated(job_id):
        return int(slurm.run("squeue", "-h", "-j", job_id, "-o", "%C"))

    before_ns, job, after_ns = (
        kernel("cpuacct", "cpuacct.usage"),
        agent.jobs()[holder],
        kernel("cpuacct", "cpuacct.usage"),
    )
    assert 0 < before_ns // 1000 <= job.busy_us == job.cpu_time_us <= after_ns // 1000
    assert 100 * MIB <= job.mem_used_bytes < 130 * MIB
    assert job.mem_used_bytes < job.mem_peak_bytes <= kernel("memory", "memory.max_usage_in_bytes")
    assert (job.mem_limit_bytes, job.oom_kills) == (300 * MIB, 0)
    assert 0 < job.age_ms * 1000 <= job.monotonic_us - submitted_us
    # From its first moment on, a job has its right facts or none.
    for job_id, user in {holder: "root", sleeper: "nobody"}.items():
        seen = [one for sample in agent.samples for one in sample.job_usage if one.job_id == job_id]
        for name, right in {"user": user, "cores": allocated(job_id), "run": 0}.items():
            assert getattr(seen[-1], name) == right
            assert {getattr(one, name) for one in seen} <= {None, right}
    assert (agent.tick().cpu[0].jobs, agent.health.errors) == (2, [])

    slurm.reset()
    agent.until(lambda sample: (sample.cpu[0].jobs, sample.job_usage) == (0, []))


def test_a_requeued_job_is_a_new_allocation(slurm, start):
    job_id = submit(slurm, WAIT, "--mem=0")
    agent = start(slurm.root)
    first = agent.jobs()[job_id]
    assert (first.run, first.mem_limit_bytes) == (0, None)
    restarted = start(slurm.root).jobs()[job_id]
    assert restarted.cgroup_id == first.cgroup_id and restarted.age_ms >= first.age_ms - 20
    slurm.requeue(job_id)
    [second] = agent.until(lambda sample: [job.run for job in sample.job_usage] == [1]).job_usage
    assert second.job_id == job_id and second.cgroup_id != first.cgroup_id


def test_an_oom_kill_is_counted(slurm, start):
    agent = start(slurm.root)
    hog = python('b"x" * 2**30')
    job_id = slurm.sbatch(f"until [ -e go$SLURM_JOB_ID ]; do sleep 0.1; done; {hog}; {WAIT}", "--mem=100M")
    agent.until(lambda sample: [job.oom_kills for job in sample.job_usage] == [0])
    (slurm.folder / f"jobs/go{job_id}").touch()
    wait_until(lambda: "ready" in slurm.output(job_id))
    assert agent.jobs()[job_id].oom_kills == 1


def allocated_gpu(slurm, job_id):
    return re.search(r"IDX:(\d)", slurm.run("scontrol", "-d", "show", "job", job_id))[1]


def owners(sample):
    return {gpu.device: gpu.job_id for gpu in sample.gpu if gpu.reserved}


def test_gpus_that_are_held_and_never_used(slurm, nvml, start):
    agent = start(slurm.root, ("job", "gpu"))
    holders = [submit(slurm, WAIT, "--partition=shared", "--gres=gpu:1") for _ in range(2)]
    # As when one job submits the next.
    heir = submit(slurm, WAIT, "--partition=shared", "--export=ALL,SLURM_JOB_GPUS=0")
    sample = agent.until(lambda sample: len(owners(sample)) == 2)
    assert owners(sample) == {allocated_gpu(slurm, job_id): job_id for job_id in holders}
    assert {job.job_id: job.gpus for job in sample.job_usage} == dict.fromkeys(holders, 1) | {heir: 0}


def test_the_documented_prolog_tells_the_gpus_of_a_job_that_runs_nothing(slurm, nvml, start):
    slurm.set_prolog(
        re.search(r"#!/bin/sh\n[^`]*job-gpus[^`]*", (REPOSITORY / "docs/reference/sources.md").read_text())[0]
    )
    slurm.run("salloc", "--no-shell", "--gres=gpu:1")
    job_id = slurm.run("squeue", "-h", "-o", "%A")
    sample = start(slurm.root, ("job", "gpu")).until(owners)
    assert (owners(sample), sample.job_usage[0].gpus) == ({allocated_gpu(slurm, job_id): job_id}, 1)


def doctor(slurm, *wrapper):
    command = [*slurm.inside, *wrapper, RACKPULSE, "doctor", "--format", "json"]
    findings = json.loads(subprocess.run(command, env=slurm.environment, capture_output=True).stdout)
    return [finding for finding in findings if finding["source"] == "job"]


def test_doctor_says_what_an_agent_without_privileges_lacks(slurm):
    require("setpriv")
    submit(slurm, WAIT, "--uid=nobody")
    findings = doctor(slurm, "setpriv", "--bounding-set=-all", "--inh-caps=-all")
    assert any(one["measured"] and "busy_cores" in one["what"] for one in findings)
    assert any(one["state"] == "denied" and "CAP_SYS_PTRACE" in (one["fix"] or "") for one in findings)
    [finding] = doctor(slurm, "unshare", "--pid", "--fork")
    assert finding["fix"] == "Share the host's PID namespace."
