"""`make chaos`. See docs/concepts/faults.md."""

import logging
import random
import sys
import tempfile
from pathlib import Path

import click

from tests.chaos.faults import BUCKET_SHARES, SHARES
from tests.chaos.run import run

_BY_NAME = {fault.__name__: fault for fault in SHARES | BUCKET_SHARES}


@click.command(context_settings={"show_default": True})
@click.option("--seed", default=1)
@click.option("--rounds", default=1, type=click.IntRange(1), help=f"Of {sum(SHARES.values())} faults each.")
@click.option(
    "--bucket", is_flag=True, help=f"Store in SeaweedFS, with {sum(BUCKET_SHARES.values())} more faults."
)
@click.option("--brokers", default=3, type=click.IntRange(1, 3))
@click.option("--only", multiple=True, type=click.Choice(list(_BY_NAME)), help="These faults, in this order.")
@click.option(
    "--without", type=click.Choice(["offsets", "sequences", "rewinding", "tally"]), help="Take this out."
)
@click.option(
    "--logs", type=click.Path(path_type=Path, resolve_path=True), help="A new folder to keep the logs in."
)
def main(seed, rounds, bucket, brokers, only, without, logs):
    """Strike real agents, processors and brokers with faults. Exits with 1 if the audit finds anything."""
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    shares = SHARES | BUCKET_SHARES if bucket else SHARES
    mixed = [fault for fault, share in shares.items() for _ in range(share * rounds)]
    random.Random(seed).shuffle(mixed)
    with tempfile.TemporaryDirectory(prefix="rackpulse-chaos-") as scratch:
        (folder := logs or Path(scratch)).mkdir(exist_ok=not logs)
        audit, measures = run(
            folder, [_BY_NAME[name] for name in only] or mixed, seed, brokers, without or "", bucket
        )
    for name, figure in audit.figures.items():
        click.echo(
            f"{figure:>8,}  {name}" + (f": {audit.failures[name][:8]}" if name in audit.failures else "")
        )
    for name, (value, most) in measures.items():
        click.echo(f"{value:>8.1f}  {name} (at most {most:.0f})")
    sys.exit(bool(audit.failures))


main()
