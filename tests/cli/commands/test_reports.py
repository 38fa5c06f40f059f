"""`efficiency`, `jobs` and `job`, as people run them."""

import csv
import json
import re

import pytest

from rackpulse.analysis.jobs.findings import JobFinding, Verdict
from rackpulse.analysis.jobs.search import Job
from rackpulse.cli.printing.jobs import print_jobs
from rackpulse.sinks.storage.store import Store
from tests.support.jobs import GIB, summarise, told, usage, with_jobs
from tests.support.programs import run
from tests.support.samples import START
from tests.support.stored_alerts import store_alerts
from tests.support.timed_jobs import TimedRun, samples_of

ODD_NAME = "=cmd|\x1b[2J[bold]"


@pytest.fixture(scope="module")
def two_jobs(tmp_path_factory):
    """A store with ten minutes of two jobs. One has a single thread, and a GPU that it never uses."""

    def tick(second):
        memory = {"mem_used_bytes": 9 * GIB, "mem_limit_bytes": 64 * GIB}
        jobs = [
            usage(second, "7", user="ann", gpus=1, run=1, **memory),
            usage(second, "8", busy=4, user="bob"),
        ]
        gpu = {"util_pct": 0, "job_id": "7", "reserved": 1}
        return with_jobs(second, *jobs, tick_s=20, cpu={"busy_us": second * 5 * 10**6}, gpu=gpu)

    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    facts = {"name": ODD_NAME, "alias": "5_2", "account": "vision", "user": "ann"}
    summarise(
        store,
        *map(tick, range(0, 601, 20)),
        told(0, "7", "REQUEUED", began=-900, ended=-800, run=0, **facts),
        told(601, "7", "COMPLETED", ended=600, run=1, **facts),
        now_s=601,
    )
    return store


@pytest.fixture
def reports(two_jobs, run_here):
    def report(*arguments, status=0):
        result = run_here(*arguments, "--data", two_jobs.folder)
        assert result.returncode == status, result.stderr
        return result.stderr if status else result.stdout

    return report


pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("reports")]


def test_efficiency_says_how_old_its_figures_are_and_ranks(reports):
    text = reports("efficiency")
    assert "The last samples, from" in text and "62.5% weighted by cores" in text and "1 reserved" in text
    by_user = json.loads(
        reports("efficiency", "--by", "user", "--since", "2026-03-01T12:00", "--format", "json")
    )
    assert [(row["user"], row["unused_core_hours"]) for row in by_user] == [
        ("ann", pytest.approx(3 / 6)),
        ("bob", 0),
    ]


@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        ([], ["8/0", "7/1", "7/0"]),
        (["--user", "ann", "--state", "requeued", "--name", "CMD", "--account", "vision"], ["7/0"]),
        (["--node", "n1", "--sort", "cores", "--limit", "1", "--since", "2026-03-01"], ["7/1"]),
        (["--finding", "any", "--until", "2026-03-02"], ["7/1"]),
        (["--array", "5"], ["7/1", "7/0"]),
        (["--user", "' or 1=1 --"], []),
    ],
)
def test_filters(reports, flags, runs):
    listed = list(csv.DictReader(reports("jobs", *flags, "--format", "csv").splitlines()))
    assert [f"{row['job_id']}/{row['run']}" for row in listed] == runs
    assert all(row["name"] in ("", f"'{ODD_NAME}") for row in listed)


def test_a_job_by_its_alias_with_findings_timelines_and_metrics(reports):
    text = reports("job", "5_2")
    for part in ("Job 5_2 run 1", "0 (REQUEUED)", "Idle GPUs", "--mem=11G", "▃▃▃▃▃", "▁▁▁▁▁", "avg_cpuusage"):
        assert part in text
    assert "\n#SBATCH --mem=11G\n" in text
    assert r"=cmd|\x1b[2J[bold]" in text and "\x1b" not in text + reports("jobs")
    assert "Not judged, since it is too short" in reports("job", "7", "--run", "0")


def test_an_arrays_id_gives_its_tasks_and_lines_to_paste_in_every_format(reports):
    text = reports("job", "5")
    assert "\n#SBATCH --mem=11G\n" in text
    assert all(part in text for part in ("Job array 5", "1 started: 1 COMPLETED", "5_2 run 1", "REQUEUED"))
    [array] = json.loads(reports("job", "5", "--format", "json"))
    assert (array["tasks"], [run["run"] for run in array["runs"]]) == (1, [0, 1])
    [row] = csv.DictReader(reports("job", "5", "--format", "csv").splitlines())
    assert json.loads(row["sbatch_options"]) == array["sbatch_options"] == ["--mem=11G"]


def test_a_narrow_terminal_gets_fewer_columns_and_whole_numbers(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    row = dict.fromkeys(["nodes", "cores", "gpus", "elapsed_s"], 1) | dict.fromkeys(["user", "name"], "x" * 8)
    row |= {"job_id": "123456789", "alias": None, "run": 0, "state": "OUT_OF_MEMORY", "started_at": START}
    row |= {f"{name}_efficiency_pct": 100 for name in ("cpu", "gpu", "mem")} | {"origin": "measured"}
    findings = [
        JobFinding("", title, "", "") for title in ("Serial code on many cores", "Memory over-requested")
    ]
    print_jobs([Job(row, Verdict(findings))], "table", is_filtered=False)
    text = capsys.readouterr().out
    assert max(map(len, re.sub("\x1b.*?m", "", text).splitlines())) <= 80 and "Started" not in text
    assert text.count("100.0%") == 3 and "123456789" in text and "over-requested" in text


def test_thresholds_come_from_the_settings(reports, tmp_path):
    (config := tmp_path / "site.toml").write_text("[job_thresholds]\nmemory_margin_pct = 100\n")
    [job] = json.loads(reports("job", "7", "--config", config, "--format", "json"))
    assert "--mem=18G" in job["findings"][-1]["change"] and job["mem_hwm"] == 9
    config.write_text("[job_thresholds]\nmemory_margin = 100\n")
    assert "unknown field `memory_margin`" in reports("jobs", "--config", config, status=1)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["job", "9"], 1, "has no job '9'"),
        (["job", "7", "--run", "5"], 1, "no run 5, only 0, 1"),
        (["jobs", "--finding", "idle"], 2, "idle_gpus"),
        (["jobs", "--state", "done"], 2, "completed"),
        (["efficiency", "--since", "last week"], 1, "such as 30m"),
    ],
)
def test_a_mistake_gives_one_line(reports, arguments, status, message):
    [line] = reports(*arguments, status=status).splitlines()
    assert message in line


def test_an_empty_store_says_what_to_do(store):
    assert "No samples yet" in run("efficiency", "--data", store.folder).stdout
    assert "No jobs yet" in run("jobs", "--data", store.folder).stdout


def test_time_in_a_hang_is_shown_as_lost(run_here, store):
    hung = TimedRun(0, 3600, hang=range(1800, 3600))  # Until then it uses 2 of 4 cores, and 80% of its GPU.
    store_alerts(store, hung.hang_alert())
    summarise(store, *samples_of([hung], "n1", range(0, 3661, 60), 60), *hung.records(), now_s=3700)
    job = " ".join(run_here("job", "7", "--data", store.folder).stdout.split())
    assert "Hung 00:30:00 (50.0% of the run)" in job and "GPUs 1, 40.0% used" in job
    period = ("--since", START.isoformat(), "--by", "user", "--data", store.folder)
    report = run_here("efficiency", *period).stdout
    assert "Reserved and unused: 3 core-hours, 0.6 GPU-hours" in report
    assert "Of that, lost in hangs: 2 core-hours, 0.5 GPU-hours." in report


def test_a_job_leads_with_the_short_form_and_explains_missing_metrics_only_if_asked(reports):
    lead = reports("job", "7").splitlines()[:15]
    assert all(any(part in line for line in lead) for part in ("Peak memory", "Idle GPUs", "--mem=11G"))
    assert "Not measured" not in reports("job", "7") and "Not measured" in reports("job", "7", "--all")
