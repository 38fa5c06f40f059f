"""The expected values are those that were published with the captures."""

from tests.support.trees import write


def as_root(tmp_path, captured):
    root = tmp_path / "root"
    (root / "sys/fs").mkdir(parents=True)
    (root / "sys/fs/cgroup").symlink_to(captured)
    (root / "proc").symlink_to(captured / "proc")
    return root


def test_version_1(capture, tmp_path, start):
    jobs = start(as_root(tmp_path, capture("slurm/cgroup-v1.tar.gz"))).jobs()
    assert {job_id: (job.user, job.cores) for job_id, job in jobs.items()} == {
        "10": ("20821", 2),
        "11": ("20821", 40),
    }
    job = jobs["11"]
    assert (round(job.busy_us / 1000), round(jobs["10"].cpu_time_us / 10)) == (33_146_523, 771)
    assert (job.mem_peak_bytes, job.mem_limit_bytes) == (8_346_267_648, 191_092_490_240)
    assert (job.mem_used_bytes, job.oom_kills, job.run) == (6_051_483_648, None, None)


def assert_is_job_4(jobs):
    [job] = jobs.values()
    assert (job.job_id, job.user, job.cores, job.busy_us, job.oom_kills) == ("4", "20821", 1, 126_686, 0)
    assert (job.mem_with_cache_bytes, job.mem_peak_bytes) == (5_660_672, 7_229_440)
    assert (job.mem_limit_bytes, job.mem_used_bytes) == (1_835_008_000, 2_260_992)


def test_version_2(capture, tmp_path, start):
    assert_is_job_4(start(as_root(tmp_path, capture("slurm/cgroup-v2.tar.gz"))).jobs())


def test_version_2_under_a_sluid(capture, tmp_path, start):
    captured = capture("slurm/cgroup-v2.tar.gz")
    scope = captured / "system.slice/slurmstepd.scope"
    (scope / "job_4").rename(scope / "sEKNKTV3WPV500")
    write(captured, {"proc/49249/cmdline": "slurmstepd: [4.extern]\0"})
    assert_is_job_4(start(as_root(tmp_path, captured)).jobs())
