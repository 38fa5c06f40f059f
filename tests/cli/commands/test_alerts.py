"""`rackpulse alerts`, and the alerts in `rackpulse job`."""

import csv
import json
import re
import time

import pytest
from click import UsageError

from rackpulse.cli.main import rackpulse
from rackpulse.model import decode_alert
from tests.support.jobs import summarise, usage, with_jobs
from tests.support.samples import START, ingest, sample
from tests.support.stored_alerts import firing, resolved, store_alerts

ODD = "=cmd|\x1b[2J[bold]"
HOT = firing("aa11", node=ODD, summary=ODD, action=ODD, evidence={ODD: {"temp_c": 91.25}}, jobs=("8",))
SLOW = firing("bb22", "job_straggler", 20, severity="critical", job_id="7", evidence={"nodes": ["n1", "n2"]})
DOWN = firing("bb33", "port_down", 30, evidence={"closed": "the rule was removed"})


@pytest.fixture
def command(store, capsys):
    def command(*arguments):
        rackpulse.main([*arguments, "--data", str(store.folder)], standalone_mode=False)
        return capsys.readouterr().out

    return command


@pytest.fixture
def alerts(store, command):
    lately_s = round(time.time() - START.timestamp()) - 60
    store_alerts(store, HOT, SLOW, DOWN, resolved(DOWN, lately_s), firing("cc44", silenced=True))
    return lambda *arguments: command("alerts", *arguments)


def test_the_list_has_what_is_firing_and_says_what_it_left_out(alerts):
    text = alerts()
    assert re.findall(r"^(\w\w\d\d) ", text, re.MULTILINE) == ["bb22", "aa11"]
    for part in ("2 firing (1 critical, 1 warning)", "last 24 h: 1.", "--silenced adds 1 silenced alert"):
        assert part in text
    assert r"=cmd|\x1b[2J[bold]" in text and "\x1b" not in text + alerts("aa")
    assert "No samples yet" in text and "No matching alert is firing" in alerts("--job", "9")


def test_flags_choose_the_alerts(alerts):
    for flags, ids in {
        "--silenced --severity warning --node n[1-2]": ["bb22", "cc44"],
        "--since 1h": ["bb22", "aa11", "bb33"],
        "--until 2026-03-01T12:00:10": ["aa11"],
        "--state resolved": ["bb33"],
        "--state all --rule port_*": ["bb33"],
        "--job 8": ["aa11"],
        "--limit 1": ["bb22"],
    }.items():
        assert [row["id"] for row in json.loads(alerts(*flags.split(), "--format", "json"))] == ids, flags


def test_json_is_the_topics_and_csv_runs_no_formula(alerts):
    [record] = json.loads(alerts("aa", "--format", "json"))
    assert decode_alert(json.dumps(record).encode()) == HOT
    [row] = csv.DictReader(alerts("aa", "--format", "csv").splitlines())
    assert (row["summary"], json.loads(row["jobs"]), row["silenced"]) == (f"'{ODD}", ["8"], "false")


def test_one_alert_in_full(alerts):
    text = alerts("bb2")
    assert all(part in text for part in ("Straggler\n  summary of bb22", SLOW.action, "n[1-2]"))
    assert re.search(
        r"seen to end: the rule was removed.*History.*firing.*resolved", alerts("bb3"), re.DOTALL
    )


def test_a_narrow_terminal_keeps_the_id_the_node_and_the_whole_summary(store, command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    store_alerts(store, firing("0123456789", summary="word " * 40))
    text = re.sub("\x1b.*?m", "", command("alerts"))
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("word") == 40 and "01234567 " in text and "n1" in text


@pytest.mark.parametrize(
    "arguments", [["aa", "--job", "7"], ["--follow", "--since", "1h"], ["-f", "--backtest"]]
)
def test_flags_that_would_be_ignored_are_refused(command, arguments):
    with pytest.raises(UsageError, match="cannot be given with"):
        command("alerts", *arguments)


def test_follow_prints_each_change_until_it_is_interrupted(store, programs):
    store_alerts(store, SLOW, firing("mild", severity="info"))
    following = programs.rackpulse("alerts", "-f", "--severity", "warning", "--data", store.folder)
    following.wait_for("bb22")
    store_alerts(store, HOT, resolved(SLOW, 90))
    following.interrupt()
    assert [line.split()[1:3] for line in following.output.splitlines()] == [
        ["bb22", "firing"],
        ["aa11", "firing"],
        ["bb22", "resolved"],
    ]
    assert "\x1b" not in following.output


def test_follow_gives_json_an_object_a_line(alerts):
    lines = alerts("--follow", "--duration", "0.01", "--format", "json").splitlines()
    assert [decode_alert(line.encode()) for line in lines] == [HOT, SLOW]


def test_follow_gives_csv_one_heading(alerts):
    lines = alerts("--follow", "--duration", "0.01", "--format", "csv").splitlines()
    assert [(row["id"], row["summary"]) for row in csv.DictReader(lines)] == [
        ("aa11", f"'{ODD}"),
        ("bb22", SLOW.summary),
    ]


def test_a_backtest_lists_what_the_rules_would_raise_under_a_progress_bar(store, command, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    ingest(store, *(sample(n, gpu={"state": "ok", "ecc_uncorrected": n}) for n in range(3)))
    text = command("alerts", "--backtest")
    assert text.startswith("Backtest: ") and "1 firing (1 critical). By rule: " in text


def test_a_job_says_why_it_is_slow(store, alerts, command):
    summarise(store, *(with_jobs(n, usage(n, "7"), usage(n, "9"), tick_s=20) for n in (0, 20, 40)), now_s=41)
    assert re.search(
        r"slow\?\n  Straggler: summary of bb22.*rackpulse alerts bb22", command("job", "7"), re.S
    )
    assert "nothing since has been judged" in alerts()
    assert "No alert names this run" in command("job", "9")
    [job] = json.loads(command("jobs", "--finding", "job_straggler", "--format", "json"))
    assert (job["job_id"], job["findings"][0]["alert"]) == ("7", "bb22")
