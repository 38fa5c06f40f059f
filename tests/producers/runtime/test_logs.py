import os
import threading
import time

import pytest

from rackpulse.producers.collectors.log_files import LogFileCollector
from rackpulse.producers.runtime import logs
from rackpulse.producers.runtime.logs import BURST_LINES
from tests.support.programs import wait_until
from tests.support.trees import errors, guarded


def append(path, content):
    with path.open("ab") as file:
        file.write(content)


@pytest.fixture
def follow(tmp_path):
    def follow(pattern):
        source = guarded(LogFileCollector, tmp_path, log_files=(tmp_path / pattern,))
        source.collect()
        source.lines = lambda: [line.line for lines in source.collect() for line in lines]
        return source

    return follow


@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
def test_a_file_is_followed_from_its_end_through_rotation_and_truncation(tmp_path, follow, pattern):
    path = tmp_path / "app.log"
    append(path, b"old\n")
    source = follow(pattern)
    append(path, b"one\r\ntw")
    assert source.lines() == ["one"]
    append(path, b"o \xff\n")
    path.rename(tmp_path / "app.log.1")
    append(path, b"three and more\n")
    assert source.lines() == ["two \ufffd", "three and more"]
    path.write_text("four\n")
    assert (source.lines(), source.lines()) == (["four"], [])
    (tmp_path / "app.log.1").rename(tmp_path / "app.log.2")
    path.rename(tmp_path / "app.log.1")
    append(tmp_path / "app.log.3.gz", b"\x1f\x8b\n")
    assert source.lines() == []
    append(tmp_path / "app.log.1", b"from a program that has not reopened its log\n")
    append(path, b"five\n")
    assert source.lines() == ["from a program that has not reopened its log", "five"]


def test_a_file_that_hangs_holds_up_no_other_and_loses_no_line(tmp_path, follow, monkeypatch):
    hanging, healthy = tmp_path / "a.log", tmp_path / "b.log"
    source, recovered, pread = follow("*.log"), threading.Event(), os.pread

    def slow_pread(descriptor, *arguments):
        if os.fstat(descriptor).st_ino == hanging.stat().st_ino:
            recovered.wait()
        return pread(descriptor, *arguments)

    append(hanging, b"late\n")
    append(healthy, b"on time\n")
    monkeypatch.setattr(os, "pread", slow_pread)
    assert (source.lines(), source.health.state) == (["on time"], "stalled")
    recovered.set()
    assert wait_until(source.lines) == ["late"]


def test_a_file_that_appears_later_is_read_from_its_start(tmp_path, follow):
    source = follow("*.log")
    assert errors(source) == [f"lines of {tmp_path}/*.log: there is no such file yet"]
    append(tmp_path / "new.log", b"x" * 100_000 + b"\n")
    assert source.lines() == ["x" * 1021 + "…"]


@pytest.mark.parametrize("count", [1000, 200_000])
def test_a_flood_keeps_its_last_lines_and_says_so(tmp_path, follow, monkeypatch, count):
    monkeypatch.setattr(logs, "LINES_PER_S", 0)
    source = follow("app.log")
    append(tmp_path / "app.log", b"".join(b"%d\n" % number for number in range(count)))
    notice, *kept = source.lines()
    assert kept == [str(number) for number in range(count - BURST_LINES, count)]
    assert ("left out 800 lines:" if count == 1000 else "bytes before them") in notice
    append(tmp_path / "app.log", b"more\n")
    assert source.lines() == ["[rackpulse left out 1 lines: the log grows too fast]"]


def test_a_link_is_not_followed(tmp_path, follow):
    source = follow("*.log")
    (tmp_path / "secret").write_text("key\n")
    (tmp_path / "app.log").symlink_to(tmp_path / "secret")
    assert (source.lines(), source.health.state) == ([], "failed")


def test_lines_follow_a_clock_that_is_set_back_and_keep_their_order_on_one_that_stands(monkeypatch):
    limiter, times_us = logs.LogRateLimiter("log"), []
    for now_s in (9000, 9000, 1000):
        monkeypatch.setattr(time, "time_ns", lambda now_s=now_s: now_s * 10**9)
        times_us += [line.ts_us for line in limiter.admit(["line"])]
    assert 9000 * 10**6 == times_us[0] < times_us[1] < 9001 * 10**6
    assert times_us[2] == 1000 * 10**6
