import pytest

from tests.support.node_rules import alerts, episode, story, told

GIB = 2**30


def disks(used_gib, **fields):
    """Root's reserve of 5 GiB counts for nothing, so each GiB is a percent."""
    sizes = {"total_bytes": 105 * GIB, "used_bytes": used_gib * GIB, "free_bytes": (100 - used_gib) * GIB}
    return {"disks": [{"mount": "/", "used_bytes": 1, "free_bytes": 9}, {"mount": "/tmp"} | sizes | fields]}


def nvml(state, has_gpus=False):
    return {"sources": {"cpu": "ok", "gpu": state}, "gpu": {} if has_gpus else None}


WORKING = nvml("ok", has_gpus=True)


@pytest.mark.parametrize("state", ["stalled", "failed"])
def test_nvml_that_does_not_answer_is_one_alert_and_loses_no_gpu(state):
    raised = alerts(story({0: WORKING, 10: nvml(state), 505: WORKING}, until=700))
    began = 10 if state == "stalled" else 15  # A failure counts once the GPUs are seen to be gone.
    assert episode(raised) == ("nvml_stalled", None, "critical", began, began + 30, 500 + 120)


LOOK_ALIKES = {
    "no GPUs": {0: nvml("absent")},
    "one reading fails": {0: WORKING, 10: nvml("failed", has_gpus=True)},
    "NVML is late now and then": {0: lambda second: WORKING if second % 10 else nvml("stalled")},
    "another source stalls": {0: {"sources": {"lustre": "stalled"}}},
    "89% full": {0: disks(89)},
    "a read-only image": {0: disks(100, read_only=1)},
    "no size and no inodes": {0: disks(0, free_bytes=0, total_inodes=0, used_inodes=0)},
    "old kills": {0: {"cpu": {"oom_kills": 9}, "jobs": {"7": 2}}},
    "a reboot": {0: {"cpu": {"oom_kills": 1}}, 10: {"cpu": {"oom_kills": 2}, "boot_id": "second"}},
}


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_raises_nothing(name):
    assert alerts(story(LOOK_ALIKES[name], until=300)) == []


def test_a_disk_must_fall_two_points_below_the_threshold():
    raised = alerts(story({0: disks(50), 10: disks(90), 20: disks(98), 30: disks(88), 305: disks(87)}, 500))
    steps = [(10, "warning"), (20, "critical"), (300 + 120, "resolved")]
    assert told(raised) == [(second, "disk_full", "/tmp", step) for second, step in steps]
    assert (raised[0].summary, raised[0].id) == ("n1 /tmp: 90% full, with 10.0 GiB left", raised[2].id)


def test_inodes_fill_a_disk_too_and_the_threshold_is_a_setting():
    samples = story({0: disks(10, total_inodes=200, used_inodes=150)}, 10)
    [alert] = alerts(samples, "alert_thresholds.disk_full_pct = 75")
    assert alert.summary == "n1 /tmp: 75% of its inodes are used"


def test_a_disk_that_is_unmounted_is_closed_after_an_hour():
    _, closed = alerts(story({0: disks(95), 60: {}}, until=4000, step=60))
    assert (told([closed])[0][0], closed.evidence["closed"]) == (3660, "it is no longer reported")


def test_a_kill_outside_any_job_blames_none():
    raised = alerts(story({0: {"cpu": {"oom_kills": 9}}, 10: {"cpu": {"oom_kills": 11}}}, 700, jobs={"7": 0}))
    assert episode(raised) == ("oom_kill", None, "warning", 10, 10, 610)
    assert (raised[0].summary, raised[0].jobs) == ("n1 killed 2 processes for lack of memory", ())


def test_a_kill_that_host_and_job_both_count_is_one():
    phases = {10 * kills: {"cpu": {"oom_kills": kills}, "jobs": {"7": 0, "8": kills}} for kills in (0, 1)}
    [alert] = alerts(story(phases, 60))
    assert alert.summary == "n1 killed 1 process for lack of memory (job 8)"
    assert (alert.job_id, alert.jobs) == ("8", ("8",))


@pytest.mark.parametrize(("leaves_s", "named"), [(3, ()), (9, ("8",)), (10, ("8",)), (12, ("8",)), (20, ())])
def test_a_kill_that_only_the_host_counts_names_the_job_that_ends_with_it(leaves_s, named):
    def node(second):
        return {
            "cpu": {"oom_kills": int(second >= 10)},
            "jobs": {"7": 0} | ({"8": 0} if second < leaves_s else {}),
        }

    samples = story({0: node}, 30, step=1)
    last = alerts(samples)[-1]
    assert (last.jobs, last.job_id) == (named, next(iter(named), None))
    assert last.summary == "n1 killed 1 process for lack of memory" + ", just as job 8 ended" * len(named)
    assert alerts(samples, cuts=[10, 11])[-1] == last


def test_an_array_of_jobs_that_all_run_out_keeps_the_alert_small():
    def array(second):
        return {"jobs": {str(second // 10): second % 10 // 5}, "cpu": {"oom_kills": (second + 5) // 10}}

    last = alerts(story({0: array, 1500: {}}, until=2200))[-1]
    assert (last.state, len(last.evidence["kills_by_job"]), len(last.jobs)) == ("resolved", 100, 100)
    assert "killed 150 processes" in last.summary
