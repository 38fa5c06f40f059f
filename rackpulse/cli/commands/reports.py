"""The commands that print a report: `efficiency`, `reliability`, `jobs` and `job`.

Their choices are spelt out here, so that `--help` need not load DuckDB.
"""

import sys
from collections.abc import Callable
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import click

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import TABLE_LIMIT, Command, with_limit, with_period
from rackpulse.cli.remote import reads_store_or_server
from rackpulse.config.settings import Settings
from rackpulse.presentation.periods import parse_period, parse_time
from rackpulse.system.errors import RackpulseError


def _choice(flag: str, names: str, text: str, default: str | None = None) -> Callable[[Command], Command]:
    return click.option(flag, type=click.Choice(names.split()), default=default, show_default=True, help=text)


@rackpulse.command()
@reads_store_or_server
@with_period
@_choice("--by", "node partition user account cluster", "What each row sums up.  [default: node]")
@_choice("--sort", "gpus cores energy name", "By most unused first, or by name.", default="gpus")
def efficiency(settings: Settings, since: str | None, until: str | None, by: Any, sort: str) -> None:
    """Show what is reserved, how much of it is used, and who leaves the most unused.

    Without --since and --until, it shows the last minute or two.
    """
    from rackpulse.analysis.efficiency import VIEWS, choose_period, groupings_for, report_for
    from rackpulse.cli.printing.reports import print_efficiency
    from rackpulse.sinks.views.create import opened_views
    from rackpulse.sinks.views.scope import process_scope

    now, scope = datetime.now(UTC), process_scope()
    asked, by = parse_period(since, until, now), by or groupings_for(scope)[0]
    with opened_views(settings.data, VIEWS) as connection:
        found = report_for(connection, scope, choose_period(connection, *asked, now), by, sort)
    print_efficiency(found, by, now, settings.format)
    if scope and by != "cluster" and settings.format == "table":
        print("The table has only the jobs that you can see. Any totals are of all nodes that have an agent.")


@rackpulse.command()
@reads_store_or_server
@with_period
@_choice("--by", "day week month", "The step of the trend.  [default: chosen by the period's length]")
@_choice(
    "--table",
    "periods causes nodes gpus incidents",
    "The table for --format csv. JSON has them all.",
    default="periods",
)
@with_limit
def reliability(
    settings: Settings, since: str | None, until: str | None, by: Any, table: str, limit: int | None
) -> None:
    """Show how often nodes fail, how long repairs take, and what that costs.

    Without --since, it shows the last 30 days.
    """
    from rackpulse.analysis.reliability.report import DEFAULT_SPAN, VIEWS, report
    from rackpulse.cli.printing.reports import print_reliability
    from rackpulse.sinks.views.create import opened_views

    now = datetime.now(UTC)
    start, end = parse_period(since, until, now)
    with opened_views(settings.data, VIEWS) as connection:
        found = report(connection, start or parse_time(DEFAULT_SPAN, end or now), end or now, now, by)
    print_reliability(found, table, limit, settings.format)


@rackpulse.command()
@reads_store_or_server
@with_period
@click.option("--user", metavar="NAME", help="Only this user's jobs.")
@click.option("--account", metavar="NAME", help="Only this account's jobs.")
@click.option("--partition", metavar="NAME", help="Only this partition's jobs.")
@click.option("--state", metavar="STATE", help="Only jobs in this state, such as running or completed.")
@click.option("--name", metavar="TEXT", help="Only jobs with this in their name.")
@click.option("--node", metavar="NAMES", help="Only jobs on these nodes: n07, n[01-16] or gpu*.")
@click.option("--array", metavar="ID", help="Only the tasks of this job array.")
@click.option("--finding", metavar="KIND", help="Only jobs with this finding, such as idle_gpus, or `any`.")
@_choice("--sort", "newest gpus cores energy", "By latest start, or by most unused first.", default="newest")
@with_limit
def jobs(
    settings: Settings, since: str | None, until: str | None, sort: str, limit: int | None, **wanted: Any
) -> None:
    """List jobs with their efficiency and findings, one row for each run."""
    from rackpulse.analysis.jobs.alerted import KINDS
    from rackpulse.analysis.jobs.search import ANY_FINDING, STATES, VIEWS, JobFilter, find_jobs
    from rackpulse.cli.printing.jobs import print_jobs
    from rackpulse.sinks.views.create import opened_views

    for name, known in [("finding", [ANY_FINDING, *KINDS]), ("state", [state.lower() for state in STATES])]:
        wanted[name] = wanted[name] and wanted[name].lower()
        if wanted[name] not in (None, *known):
            raise click.BadParameter(f"it must be one of {', '.join(known)}", param_hint=f"--{name}")
    start, end = parse_period(since, until, datetime.now(UTC))
    chosen = JobFilter(since=start, until=end, **wanted)
    with opened_views(settings.data, VIEWS) as connection:
        found = find_jobs(connection, chosen, settings.job_thresholds, sort)
        shown = limit or (TABLE_LIMIT if settings.format == "table" else None)
        print_jobs(islice(found, shown), settings.format, is_filtered=any(chosen), order=sort)
        if not limit and next(found, None):
            print(f"These are the first {shown} jobs; --limit gives more.", file=sys.stderr)


@rackpulse.command()
@click.argument("job_id", metavar="ID")
@reads_store_or_server
@click.option(
    "--run", metavar="N", type=click.IntRange(0), help="Which run of a requeued job.  [default: the last]"
)
@click.option("--all", "is_full", is_flag=True, help="Also list the metrics without a value, and say why.")
def job(settings: Settings, job_id: str, run: int | None, is_full: bool) -> None:
    """Show one job: findings, timelines and metrics. ID may also name an array, or a task such as 123_4."""
    from rackpulse.analysis.jobs import arrays, error_counts, search, timeline
    from rackpulse.cli.printing.jobs import SPARKLINE_STEPS, print_array, print_job, print_job_record
    from rackpulse.sinks.views.create import opened_views

    views = search.VIEWS + arrays.VIEWS + error_counts.VIEWS + timeline.VIEWS
    with opened_views(settings.data, views) as connection:
        if run is None and (array := arrays.find_array(connection, job_id, settings.job_thresholds)):
            print_array(array, settings.format)
            return
        runs = search.runs_of(connection, job_id, settings.job_thresholds)
        if not runs:
            raise RackpulseError(
                f"the store has no job {job_id!r}; `rackpulse jobs` lists those that have started"
            )
        numbers = [one.row["run"] for one in runs]
        if run not in (None, *numbers):
            raise RackpulseError(f"job {job_id} has no run {run}, only {', '.join(map(str, numbers))}")
        chosen = runs[-1 if run is None else numbers.index(run)]
        if settings.format == "table":
            print_job(chosen, runs, timeline.job_timeline(connection, chosen.row, SPARKLINE_STEPS), is_full)
        else:
            print_job_record(chosen, settings.format)
