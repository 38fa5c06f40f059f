"""Parses the Explore page's question from the parameters of its URL."""

import difflib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rackpulse.analysis.devices import DEVICES
from rackpulse.analysis.explore.conditions import MAX_NAME_LENGTH, device_condition, node_condition
from rackpulse.analysis.explore.metrics import RANKINGS, ViewMetric, all_metrics
from rackpulse.sinks.engine import literal
from rackpulse.system.errors import RackpulseError


class Question(NamedTuple):
    metric: ViewMetric
    stat: str
    by: str = "all"
    on: str = ""
    device: str = ""
    kind: str = ""
    job: str = ""
    """An id, or an alias such as `123_4`."""
    run: int | None = None
    user: str = ""
    compare: bool = False
    rank: str = "extremes"
    """Which series to keep when there are too many."""

    @property
    def needs_runs(self) -> bool:
        """Whether rows have to be matched with runs of jobs."""
        is_about_users = bool(self.user) or self.by == "user"
        return bool(self.job) or self.by == "job" or (is_about_users and not self.names_users)

    @property
    def is_count(self) -> bool:
        """Whether the steps' values add up to that of the range."""
        return self.metric.kind == "increase" and self.stat == "total"

    @property
    def names_users(self) -> bool:
        return "user" in self.metric.family.fields

    @property
    def is_node_wide(self) -> bool:
        """Whether the metric has no job id, so a job gets its whole nodes' figures while it ran on them."""
        return self.needs_runs and "job_id" not in self.metric.family.fields

    def conditions(self) -> list[str]:
        """Return the SQL conditions that need only the metric's own view, and no join."""
        family = self.metric.family
        return [
            *([node_condition(self.on)] if self.on else []),
            *([device_condition(DEVICES[family], self.device)] if self.device else []),
            *([f"{DEVICES[family].kind} = {literal(self.kind)}"] if self.kind else []),
        ]


def parse_question(parameters: Mapping[str, str]) -> Question:
    """Parse the parameters. A value that is unknown, or does not suit the metric, raises an error."""
    given = {name: value.strip() for name, value in parameters.items() if value.strip()}
    metric = _find_metric(given.get("metric", ""))
    devices = DEVICES.get(metric.family)

    def one_of(name: str, options: Sequence[str], default: str) -> str:
        if name in given and given[name] not in options:
            advice = f"Choose one of: {', '.join(options)}" if options else "Remove it"
            raise RackpulseError(f"{metric.name} has no {name}={given[name][:80]!r}. {advice}.")
        return given.get(name, default)

    for name in ("device", "job", "user"):
        if len(text := given.get(name, "")) > MAX_NAME_LENGTH or not text.isprintable():
            raise RackpulseError(f"No {name} is called {text[:80]!r}.")
    if "device" in given and not devices:
        raise RackpulseError(f"{metric.name} is not measured by device. Remove device={given['device']!r}.")
    run = given.get("run")
    if run and not (run.isascii() and run.isdigit() and len(run) < 10 and "job" in given):
        raise RackpulseError(f"run={run[:80]!r} must be a number, and needs a job.")
    question = Question(
        metric,
        stat=one_of("stat", metric.stats, metric.stats[0]),
        by=one_of("by", metric.groupings, "all"),
        on=" ".join(given.get("on", "").split()),
        device=given.get("device", ""),
        kind=one_of("kind", devices.kinds if devices else (), ""),
        job=given.get("job", ""),
        run=int(run) if run else None,
        user=given.get("user", ""),
        compare=one_of("compare", ("true", "false"), "false") == "true",
        rank=one_of("rank", RANKINGS, metric.ranking),
    )
    question.conditions()  # Raises an error if `on` is not a valid selection.
    return question


def _find_metric(name: str) -> ViewMetric:
    if name not in all_metrics():
        alike = difflib.get_close_matches(name[:80], all_metrics())
        advice = f" Perhaps: {', '.join(alike)}." if alike else ""
        raise RackpulseError(f"There is no metric {name[:80]!r}.{advice}")
    return all_metrics()[name]
