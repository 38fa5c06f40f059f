"""Real jobs under real Slurm, from `sbatch` to their findings."""

import json
import sys

import psutil
import pytest

from tests.support.jobs import MIB, rows
from tests.support.programs import RACKPULSE, run, wait_until

SETTINGS = """
interval = 0.5
slurm_interval = 2
job_thresholds = { least_runtime_s = 15, least_measured_pct = 50 }
"""
# Each job ends by printing its cgroup's accounting, so that nothing of ours has a part in what is expected.
WORK = """
import glob, os, re, sys, time

def account(controller, name):
    [path] = glob.glob(f"/sys/fs/cgroup/{controller}/slurm*/uid_*/job_{os.environ['SLURM_JOB_ID']}/{name}")
    return open(path).read()

started, held = time.monotonic(), b"x" * int(sys.argv[2])
while time.monotonic() - started < 30 or not os.path.exists("enough"):
    if sys.argv[1] == "sleep":
        time.sleep(0.1)
resident = re.search("total_rss ([0-9]+)", account("memory", "memory.stat"))[1]
del held  # That costs CPU time, which must come before both the last sample and the account.
time.sleep(1)
print(account("cpuacct", "cpuacct.usage"), resident, time.monotonic() - started)
"""


def test_jobs_that_burn_sleep_and_hold_memory_agree_with_the_kernel(slurm, programs, tmp_path):
    data, config = tmp_path / "store", tmp_path / "site.toml"
    config.write_text(SETTINGS)
    flags = ["--slurm", "--no-dashboard", "--node", slurm.node, "--data", data, "--config", config]
    up = programs.start(*slurm.inside, RACKPULSE, "up", *flags, env=slurm.environment)
    up.wait_for("Sampling")

    def submit(name, mode, held_bytes, *options):
        # Other tests keep the machine busy, and must not take the job's core.
        first = "echo -20 > /proc/self/autogroup; exec nice -n -20" if mode == "burn" else "exec"
        script = f"{first} {sys.executable} - {mode} {held_bytes} <<'END'\n{WORK}\nEND"
        return slurm.sbatch(script, "--partition=shared", f"--job-name={name}", *options)

    ids = {
        "burn": submit("burn", "burn", 0, "--cpus-per-task=2", "--time=3"),
        "sleep": submit("sleep", "sleep", 0, "--cpus-per-task=2", "--time=600"),
        "hold": submit("hold", "sleep", 500 * 10**6, "--cpus-per-task=2", "--mem=4G", "--time=3"),
    }
    wait_until(
        lambda: rows(data, "select count(*) as jobs from jobs where ended_at is null") == [{"jobs": 3}],
        timeout_s=150,  # On a busy machine, summaries may be 2 minutes apart.
    )
    (slurm.folder / "jobs/enough").touch()
    completed = f"state = 'COMPLETED' and job_id in {tuple(ids.values())}"  # Slurm lists older ones too.
    wait_until(lambda: len(rows(data, f"from job_records where {completed}")) == 3)
    up.interrupt()  # It summarises once more as it stops.
    assert len(rows(data, f"from jobs where {completed}")) == 3

    jobs, findings = {}, {}
    for name, job_id in ids.items():
        [job] = json.loads(run("job", job_id, "--data", data, "--config", config, "--format", "json").stdout)
        cpu_ns, resident_bytes, elapsed_s = map(float, slurm.output(job_id).split()[:3])
        assert job["avg_cpuusage"] == pytest.approx(cpu_ns / 1e9 / elapsed_s, rel=0.05, abs=0.005)
        assert (job["name"], job["user"], job["partition"], job["cores"]) == (name, "root", "shared", 2)
        assert job["cpu_time_s"] == pytest.approx(cpu_ns / 1e9, rel=0.05, abs=0.05)
        jobs[name] = job, cpu_ns / 1e9 / elapsed_s, resident_bytes
        findings[name] = {one["kind"]: one["change"] for one in job["findings"]}

    job, busy_cores, _ = jobs["burn"]
    assert job["cpu_efficiency_pct"] == pytest.approx(100 * busy_cores / 2, rel=0.05)
    # Where the two are threads of one core, nothing less can be had.
    assert list(findings["burn"]) == (
        ["serial_code"] if psutil.cpu_count(False) == psutil.cpu_count() else []
    )

    assert jobs["sleep"][0]["cpu_efficiency_pct"] < 1
    assert list(findings["sleep"]) == ["low_cpu_use", "time_over_requested"]

    job, _, resident_bytes = jobs["hold"]
    assert job["mem_hwm"] * 1024 * MIB == pytest.approx(resident_bytes, rel=0.05)
    assert resident_bytes == pytest.approx(500e6, rel=0.05)
    assert list(findings["hold"]) == ["low_cpu_use", "memory_over_requested"]
    assert "--mem=600M" in findings["hold"]["memory_over_requested"]
