"""Prints how our readings compare with other tools', and what they cost."""

import asyncio
from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.console import Console
from rich.text import Text

from rackpulse.cli.output import OutputColumn, print_rows
from rackpulse.config.settings import Settings
from rackpulse.presentation.formatting import counted, size
from rackpulse.producers.verify.comparison import ValueComparison, compare
from rackpulse.producers.verify.cost import TICKS, measure_cost
from rackpulse.system.logs import printable


def print_verification(settings: Settings) -> bool:
    """Print the comparison and the cost, and return whether all readings agree."""
    console, progress = Console(highlight=False, soft_wrap=True), Console(stderr=True)
    with progress.status("Comparing"):
        rows = asyncio.run(compare(settings.agent))
    if settings.format == "table":
        for tool, its in groupby(rows, key=lambda row: row.tool):
            console.print(*_lines(tool, list(its)), sep="\n")
    with progress.status(f"Measuring the cost for {TICKS} s"):
        cost = asyncio.run(measure_cost(settings.agent))
    if settings.format == "table":
        told = f"{cost.cpu_pct:.1f}% of a core and {size(cost.memory_bytes)} of memory, to read every second"
        console.print(Text.assemble(("cost", "bold"), f": {told}; sending comes on top"))
    else:
        costs = [
            ("cost", None, None, name, round(value, 1), None, None) for name, value in cost._asdict().items()
        ]
        print_rows(list(map(OutputColumn, ValueComparison._fields)), iter([*rows, *costs]), settings.format)
    return all(row.state != "differs" for row in rows)


def _lines(tool: str, rows: Sequence[ValueComparison]) -> Iterator[Text]:
    if rows[0].state == "not checked":
        yield Text.assemble((tool, "bold"), ": ", (printable(f"not checked: {rows[0].why}"), "dim"))
        return
    agreeing = sum(row.state == "agrees" for row in rows)
    style = "bold red" if any(row.state == "differs" for row in rows) else "green"
    yield Text.assemble(
        (tool, "bold"), ": ", (f"agrees on {agreeing:,} of {counted(len(rows), 'figure')}", style)
    )
    for row in rows:
        if row.state != "agrees":
            subject = " of ".join(filter(None, [row.column, row.device])) or "all"
            ours = "" if row.ours is None else f"we read {row.ours}, and "
            yield Text(printable(f"  {row.state}: {subject}: {row.why or f'{ours}it gives {row.theirs}'}"))
