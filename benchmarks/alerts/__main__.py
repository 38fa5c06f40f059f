"""How well the alert rules find simulated faults. See docs/reference/simulator.md."""

import fnmatch
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed

import click

from benchmarks.alerts import report
from benchmarks.alerts.replay import replay
from benchmarks.alerts.scenarios import HEALTHY, HEALTHY_NODES
from benchmarks.alerts.scoring import Outcome
from benchmarks.alerts.trials import Trial, attempt, plan
from rackpulse.simulator.faults.catalogue import FAULTS

HELD_OUT_SEED = 2000
_FAULTS_PER_KIND = 8
_KINDS = [*FAULTS, HEALTHY]


def _matching_kinds(_context: click.Context, _option: click.Parameter, patterns: str) -> list[str]:
    kinds = []
    for pattern in patterns.split(","):
        if not (matches := fnmatch.filter(_KINDS, pattern)):
            raise click.BadParameter(f"{pattern!r} matches none of {', '.join(_KINDS)}")
        kinds += matches
    return list(dict.fromkeys(kinds))


def _attempt_all(trials: list[Trial], workers: int) -> list[Outcome]:
    # A fork would inherit the locks of Arrow's threads.
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        futures = [pool.submit(attempt, replay, trial) for trial in trials]
        try:
            for done, future in enumerate(as_completed(futures), 1):
                future.result()
                if done % 10 == 0:
                    click.echo(f"{done} of {len(trials)} scenarios", err=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return [future.result() for future in futures]


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=HELD_OUT_SEED, help=f"The first seed. Tune only below {HELD_OUT_SEED}.")
@click.option("--kinds", default="*", callback=_matching_kinds, help="Patterns, such as 'hang_*,healthy'.")
@click.option("--faults", type=click.IntRange(0), help=f"In all.  [default: {_FAULTS_PER_KIND} of each kind]")
@click.option("--healthy-hours", default=6.0, type=click.FloatRange(0))
@click.option(
    "--tick", default="5", type=click.Choice(["1", "2", "5", "10"]), help="Seconds between samples."
)
@click.option("--workers", default=os.cpu_count(), type=click.IntRange(1), help="Processes.")
def main(
    seed: int, kinds: list[str], faults: int | None, healthy_hours: float, tick: str, workers: int
) -> None:
    """Try the alert rules on simulated faults and on healthy nodes. Exits with 1 if a target is missed."""
    faults = _FAULTS_PER_KIND * len(FAULTS.keys() & kinds) if faults is None else faults
    if not (trials := plan(kinds, seed, faults, healthy_hours, int(tick))):
        raise click.UsageError("these options leave no scenario")
    click.echo(f"Simulated: seeds {seed} to {trials[-1].seed}, a sample every {tick} s, default thresholds")
    outcomes = _attempt_all(trials, workers)

    lines = [*(line for outcome in outcomes for line in report.mistakes(outcome)), *report.table(outcomes)]
    if trials[0].kind == HEALTHY:
        alarms = report.healthy_alarms(outcomes)
        counts = f"{alarms.count('critical')} critical, {alarms.count('warning')} warning"
        lines.append(f"Alerts on {HEALTHY_NODES} healthy nodes in {healthy_hours:g} h: {counts}")
    missed = [f"Target missed: {target}" for target in report.missed_targets(outcomes)]
    click.echo("\n".join([*lines, *(missed or ["All targets are met."])]))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
