"""`make rehearsal`. See docs/concepts/rehearsal.md."""

import logging
import signal
import sys
import tempfile
from pathlib import Path

import click

from tests.rehearsal.run import run


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1)
@click.option(
    "--minutes",
    default=30.0,
    type=click.FloatRange(0),
    help="How long new events begin. Each kind comes at least once, however long that takes.",
)
@click.option(
    "--timeout", default=420, type=click.IntRange(1), help="Seconds to wait for anything that must happen."
)
@click.option(
    "--keep",
    type=click.Path(path_type=Path, resolve_path=True),
    help="A new folder to keep the store, spools and logs in.",
)
def main(seed, minutes, timeout, keep):
    """Roll rackpulse out on a small real site, and live through its troubles. Exits with 1 on any failure."""
    if keep and keep.exists():
        raise click.BadParameter(f"{keep} exists", param_hint="--keep")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory(prefix="rackpulse-rehearsal-") as scratch:
        (folder := keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        audit = run(folder, seed, minutes, timeout)
    for name, figure in audit.figures.items():
        click.echo(f"{figure:>10,}  {name}")
        for failure in audit.failures.get(name, [])[:8]:
            click.echo(f"{'':12}- {failure}")
    click.echo(f"Seed {seed} {'failed' if audit.failures else 'passed'}")
    sys.exit(bool(audit.failures))


main()
