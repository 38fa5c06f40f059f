"""What the rehearsal did to the site. The audit holds the store and the topics against this."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class Series(NamedTuple):
    node: str
    view: str
    device: str | None
    column: str
    unit: float
    """One count of the kernel's, in the column's unit."""


@dataclass
class Counter:
    """A kernel's counter that stands still until the agent has read it, and again before it vanishes."""

    series: Series
    field: str
    """Its name in a reading."""
    advance: Callable[[], int]
    """Makes it grow, and says by how many counts."""
    growth: int = 0
    is_growing: bool = False


@dataclass
class Cause:
    """Something that was done, and the alert that it may raise."""

    rule: str
    subject: dict
    """Fields of the alert."""
    since_s: float
    until_s: float = math.inf

    def is_subject_of(self, alert):
        return alert.rule == self.rule and all(
            getattr(alert, name) == value for name, value in self.subject.items()
        )


class Range(NamedTuple):
    least: float
    most: float

    def holds(self, value):
        return value is not None and self.least - 1e-6 <= value <= self.most + 1e-6


class JobCpuTime(NamedTuple):
    """One run's, in seconds, from its cgroup."""

    total: Range
    after_first_sample: Range


def count_oom_kills():
    return int(re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE)[1])


@dataclass
class Truth:
    oom_kills_at_start: int = field(default_factory=count_oom_kills)
    counters: list = field(default_factory=list)
    causes: list = field(default_factory=list)
    busy_s: list = field(default_factory=list)
    """The real kernel's CPU time from /proc/stat, as pairs of a monotonic time and seconds."""
    job_cpu_times: dict = field(default_factory=dict)
    """By job id and run."""
    job_states: dict = field(default_factory=dict)
    """By job id and run, from `squeue`."""
    log_lines: dict = field(default_factory=lambda: defaultdict(list))
    """By node and path."""
