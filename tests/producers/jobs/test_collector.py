import asyncio
import os
import shutil
import threading

import psutil
import pytest

from rackpulse.config.agent import AgentSettings
from rackpulse.model import CpuReading, Sample
from rackpulse.producers.gpu.nvidia.backend import NvidiaBackend
from rackpulse.producers.jobs.collector import JobCollector
from rackpulse.producers.jobs.slurm.scheduler import SlurmScheduler
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.timer import monotonic_us
from tests.support.trees import TickedCollector, write

GIB = 2**30


def collector_of(tree):
    settings = AgentSettings(root=tree.root)
    return JobCollector(settings, SlurmScheduler(tree.root), NvidiaBackend(settings))


def totals(sample):
    return sample.cpu[0].jobs, sample.cpu[0].reserved_cores


def fixes(agent):
    return " ".join(error.fix for error in agent.health.errors)


def test_a_job_under_version_2(tree, start):
    tree.job(7, "0-1,4", SLURM_RESTART_COUNT=2)
    agent = start(tree.root)
    job = agent.jobs()["7"]
    assert (job.user, job.run, job.cores, job.gpus, job.oom_kills) == ("ada", 2, 3, 0, 2)
    assert (job.busy_us, job.cpu_time_us, job.user_us) == (7_000_000, 7_000_000, 5_000_000)
    assert (job.mem_used_bytes, job.mem_with_cache_bytes) == (3000 + 500, 12000)
    assert (job.mem_peak_bytes, job.mem_limit_bytes) == (None, None)
    assert (agent.health.state, agent.health.errors) == ("ok", [])


@pytest.mark.parametrize("scope", ["system.slice/n1_slurmstepd.scope", "a.slice/a-b.slice/slurmstepd.scope"])
def test_a_moved_scope_and_a_sluid(tree, start, scope):
    shutil.rmtree(tree.scope)
    tree.scope = tree.root / "sys/fs/cgroup" / scope
    tree.allocate(3385, "2", name="sEKNKTV3WPV500")
    tree.task(3385, name="sEKNKTV3WPV500", title="slurmstepd: [666.batch]")
    assert {job_id: job.run for job_id, job in start(tree.root).jobs().items()} == {"3385": 0}


def test_a_sluid_without_a_title_leaves_the_list_incomplete(tree, start, clock):
    tree.job(1, "0")
    write(tree.scope, {"sEKNKTV3WPV500/step_extern/slurm/cgroup.procs": "5\n"})
    agent = start(tree.root)
    assert (list(agent.jobs()), totals(agent.tick())) == (["1"], (None, None))
    clock.ahead_s += 60
    agent.tick()
    assert "CgroupJobIdPaths" in fixes(agent)


def test_no_slurm_differs_from_an_idle_node(tree, start, clock):
    shutil.rmtree(tree.scope)
    agent = start(tree.root)
    assert (totals(agent.tick()), agent.health.state) == ((None, None), "absent")
    tree.scope.mkdir()
    clock.ahead_s += 10
    assert (totals(agent.tick()), agent.health.state) == ((0, 0), "ok")


def test_each_cpu_is_reserved_once_and_only_unshared_ones_are_exclusive(tree):
    source = collector_of(tree)
    ticked = TickedCollector(source, interval_s=8)

    def tick():
        sample = ticked.sample(cpu=[CpuReading(0, cores=8)])
        return totals(sample), {job_id: cpus for (job_id, _), cpus in source.exclusive_cpus().items()}

    for job_id, cpus in {1: "0-1", 2: "1-2", 3: "4,6"}.items():
        tree.job(job_id, cpus)
    assert tick() == ((3, 5), {"3": {4, 6}})
    tree.allocate(4)
    assert tick() == ((4, None), {})


def test_a_read_from_an_earlier_tick_gives_no_totals_for_this_one(tree):
    tree.job(1, "0")
    source = collector_of(tree)
    earlier = TickedCollector(source, interval_s=8).collect()
    sample = Sample(node="n", ts_us=0, tick_ms=1, boot_id="", cpu=[CpuReading(0)])
    asyncio.run(source.collect(False, ReadQueue(0)))  # A new tick begins, whose read never comes.
    source.add(sample, earlier)
    assert (len(sample.job_usage), totals(sample)) == (1, (None, None))


def test_nothing_is_guessed_while_a_job_is_set_up(tree, start):
    folder = tree.allocate(1)
    tree.process(folder / "step_batch/user/task_special", "slurmstepd", SLURM_JOB_ID=1)
    tree.process(folder / "step_batch/user/task_special", "helper", SLURM_JOB_ID=99, SLURM_JOB_UID=0)
    agent = start(tree.root)
    job = agent.jobs()["1"]
    assert (job.user, job.run, job.cores, agent.health.errors) == (None, None, None, [])
    write(folder, {"cpuset.cpus": "0-7\n"})
    tree.task(1)
    job = agent.jobs()["1"]
    assert (job.user, job.run, job.cores) == ("ada", 0, 8)


def test_a_job_of_root(tree, start):
    tree.job(1, "0", uid=0, SLURM_JOB_UID=0)
    assert start(tree.root).jobs()["1"].user == "0"


def test_without_constrain_cores_only_the_batch_step_tells_the_cores(tree, start):
    tree.job(1, SLURM_CPUS_ON_NODE=3)
    agent = start(tree.root)
    assert totals(agent.tick()) == (1, 3) and "ConstrainCores=yes" in fixes(agent)
    tree.job(2, step=0, SLURM_CPUS_ON_NODE=1)
    assert (agent.jobs()["2"].cores, totals(agent.tick())) == (None, (2, None))


@pytest.mark.parametrize("junk", ["", "-1", "1e3", "9" * 30, "٣", "1\n2"])
def test_junk_in_the_environment_is_unknown(tree, start, junk):
    tree.job(1, SLURM_RESTART_COUNT=junk, SLURM_CPUS_ON_NODE=junk, NOT_SLURM_RESTART_COUNT=4)
    job = start(tree.root).jobs()["1"]
    assert (job.run, job.cores) == (None, None)


@pytest.mark.parametrize(
    ("limit_bytes", "variables", "is_reserved"),
    [
        (4 * GIB, {}, True),
        (60 * GIB, {"SLURM_MEM_PER_NODE": 61440}, True),
        (60 * GIB, {}, False),
        (64 * GIB, {"SLURM_MEM_PER_CPU": 8192}, False),
    ],
)
def test_a_limit_that_is_only_the_nodes_size_is_no_reservation(
    tree, start, limit_bytes, variables, is_reserved
):
    tree.job(1, "0", **variables)
    write(tree.scope, {"job_1/memory.max": limit_bytes})
    assert start(tree.root).jobs()["1"].mem_limit_bytes == (limit_bytes if is_reserved else None)


def test_the_age_is_that_of_the_oldest_process_that_was_not_adopted(tree, start):
    tree.job(1, "0")
    tree.process(tree.scope / "job_1/step_extern/user/task_special", "sshd", started_s=1)
    write(tree.scope, {"job_2/step_0/slurm/cgroup.procs": "5\n"})
    agent, before_us = start(tree.root), monotonic_us()
    jobs = agent.jobs()
    waited_ms = (monotonic_us() - before_us) / 1000
    assert 99_980 <= jobs["1"].age_ms <= (1000 - 900) * 1000 + waited_ms
    assert 0 <= jobs["2"].age_ms <= waited_ms


def test_the_cgroup_id_outlasts_the_agent_but_not_a_boot(tree, start):
    tree.job(1, "0")

    def cgroup_id(boot_id):
        return start(write(tree.root, {"proc/sys/kernel/random/boot_id": boot_id})).jobs()["1"].cgroup_id

    assert cgroup_id("a") == cgroup_id("a") != cgroup_id("b")


def test_a_folder_that_was_left_behind_is_no_job(tree, start):
    tree.job(1, "0")
    tree.job(2, "1")
    agent = start(tree.root)
    assert totals(agent.tick()) == (2, 2)
    for members in tree.scope.glob("job_1/**/cgroup.procs"):
        members.write_text("")
    assert (list(agent.jobs()), list(start(tree.root).jobs())) == (["2"], ["2"])
    tree.end(2)
    assert totals(agent.tick()) == (0, 0)


def test_a_hanging_environment_costs_only_what_it_holds(tree, start):
    environ = tree.root / f"proc/{tree.job(1, '0')}/environ"
    environ.unlink()
    os.mkfifo(environ)
    tree.job(2, "1")
    agent = start(tree.root)
    sample = agent.until(lambda sample: totals(sample) == (2, 2))
    assert {job.job_id: (job.run, job.busy_us) for job in sample.job_usage} == {
        "1": (None, 7_000_000),
        "2": (0, 7_000_000),
    }
    assert agent.health.state == "stalled"


def test_a_job_that_cannot_be_read_does_not_seem_to_have_ended(tree, start):
    tree.job(1, "0")
    tree.job(2, "1")
    (tree.scope / "job_1/cpu.stat").unlink()
    (tree.scope / "job_1/cpu.stat").mkdir()
    agent = start(tree.root)
    assert (list(agent.jobs()), totals(agent.tick()), agent.health.state) == (["2"], (None, None), "failed")


def test_version_1_keeps_the_oom_kills_of_steps_that_have_ended(tree, start):
    shutil.rmtree(tree.scope)
    cgroups, job = tree.root / "sys/fs/cgroup", "slurm_n1/uid_1000/job_5"
    tree.process(cgroups / "freezer" / job, "slurmstepd")
    kills = {"": 0, "step_0/task_0/": 1, "step_0/task_1/": 2}
    write(
        cgroups / "memory" / job, {f"{one}memory.oom_control": f"oom_kill {n}\n" for one, n in kills.items()}
    )
    files = {
        f"memory/{job}/memory.limit_in_bytes": 2**63 - 4096,
        f"memory/{job}/memory.stat": "rss 0\ntotal_cache 900\ntotal_rss 70\ntotal_shmem 5\n",
        f"cpuacct/{job}/cpuacct.usage": 3 * 10**9,
        f"cpuacct/{job}/cpuacct.stat": f"user {2 * os.sysconf('SC_CLK_TCK')}\nsystem 1\n",
        f"cpuset/{job}/cpuset.cpus": "0-7\n",  # Still its parent's.
    }
    write(cgroups, files)
    agent = start(write(tree.root, {"proc/vmstat": "oom_kill 3\n"}))
    one = agent.jobs()["5"]
    assert (one.user, one.busy_us, one.user_us, one.mem_used_bytes) == ("ada", 3_000_000, 2_000_000, 75)
    assert (one.oom_kills, one.mem_limit_bytes, one.cores) == (3, None, None)

    shutil.rmtree(cgroups / "memory" / job / "step_0")
    write(cgroups, {f"memory/{job}/step_1/task_0/memory.oom_control": "oom_kill 1\n"})
    write(cgroups, {f"cpuset/{job}/cpuset.cpus": "2-3\n", f"cpuset/{job}/step_1/cgroup.procs": "101\n"})
    write(tree.root, {"proc/vmstat": "oom_kill 4\n"})
    one = agent.jobs()["5"]
    assert (one.oom_kills, one.cores) == (4, 2)


def test_a_job_whose_cgroup_files_are_being_removed_is_not_reported_without_them(tree, start):
    tree.job(7, "0")
    agent = start(tree.root)
    assert list(agent.jobs()) == ["7"]
    (tree.scope / "job_7/cpu.stat").unlink()
    sample = agent.tick()
    assert (sample.job_usage, totals(sample)) == ([], (None, None))


@pytest.fixture
def collector_with_open_files(tree, monkeypatch):
    """It keeps its jobs' files open, as on real cgroups."""
    monkeypatch.setattr(os.path, "ismount", lambda path: True)
    return collector_of(tree)


def open_files(tree):
    return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(tree.root))]


def test_a_read_that_goes_on_after_the_close_keeps_no_file_open(tree, collector_with_open_files, monkeypatch):
    tree.job(7)
    source, find_jobs = collector_with_open_files, SlurmScheduler.find_jobs
    monkeypatch.setattr(
        SlurmScheduler, "find_jobs", lambda self: asyncio.run(source.close()) or find_jobs(self)
    )
    TickedCollector(source, 60).collect()
    assert open_files(tree) == []


def test_jobs_may_end_while_the_source_closes(tree, collector_with_open_files, monkeypatch):
    for job_id in (7, 8, 9):
        tree.job(job_id)
    ticked, close = TickedCollector(collector_with_open_files, 60), os.close
    ticked.collect()
    assert open_files(tree)
    tree.end(9)

    def read_meanwhile(descriptor):
        if threading.current_thread() is threading.main_thread():
            monkeypatch.setattr(os, "close", close)
            ticked.start()
            ticked.take(0.5)
        close(descriptor)

    monkeypatch.setattr(os, "close", read_meanwhile)
    asyncio.run(collector_with_open_files.close())
    ticked.take(60)
    assert open_files(tree) == []


def test_jobs_that_have_ended_leave_nothing_behind(tree, collector_with_open_files):
    ticked = TickedCollector(collector_with_open_files, 60)

    def size_after(job_ids):
        for job_id in job_ids:
            tree.job(job_id)
            [found] = ticked.collect()
            assert [job.reading.job_id for job in found.jobs] == [str(job_id)]
            tree.end(job_id)
        ticked.collect()
        return count_reachable(collector_with_open_files)

    assert size_after(range(10, 15)) == size_after(range(15, 50))
    assert open_files(tree) == []


def count_reachable(value):
    """The entries of all containers among an object's attributes, and among theirs."""
    if isinstance(value, dict):
        return len(value) + sum(map(count_reachable, value.values()))
    if isinstance(value, list | set | frozenset | tuple):
        return len(value) + sum(map(count_reachable, value))
    return count_reachable(vars(value)) if hasattr(value, "__dict__") else 0
