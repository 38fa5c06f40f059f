"""Prints docs/reference/columns.md from the views' descriptions."""

import re

from rackpulse.model.catalogue import FAMILIES
from rackpulse.sinks.views.columns import SampleColumn, view_columns
from rackpulse.sinks.views.descriptions import described_views
from rackpulse.sinks.views.meanings import MEANINGS


def main() -> None:
    print("# Columns\n")
    print("`make docs` writes this page from `rackpulse/model` and `sinks`. [SQL](sql.md) has the rules.")
    columns = {family: view_columns(family) for family in FAMILIES}
    shared = [one for one in columns[FAMILIES[0]] if all(one in others for others in columns.values())]
    sections = {"In every sample view": shared} | {
        f"{family.name}, {family.name}_1m, {family.name}_1h": [one for one in own if one not in shared]
        for family, own in columns.items()
    }
    for title, listed in sections.items():
        print(f"\n## {title}\n\n| Column | Unit | Meaning | From the raw table |\n|---|---|---|---|")
        names = {column.name for column in listed}
        for column in listed:
            if not column.name.endswith(("_max", "_total")):
                kin = "".join(f", `{end}`" for end in ("_max", "_total") if column.name + end in names)
                meaning = column.meaning + ("" if column.of_row else " (windows only)")
                print(f"| `{column.name}`{kin} | {column.unit} | {meaning} | {_source(column)} |")
        if listed is shared:
            print("\nBelow, `_max` means that windows also have the greatest value as `<name>_max`, and")
            print("`_total` that `<name>_total` is the hardware's own count. The last column is for")
            print("[other readers](../how-to/other-readers.md). It gives the stored name, if that differs.")
    for view in ("efficiency", "job_efficiency"):
        _print_view(f"## {view}, {view}_1h", view, " or hour")
    for view in ("jobs", "job_metrics", "job_nodes", "job_gpus"):
        _print_view(f"## {view}", view)
    print("\n## Other views")
    for view in MEANINGS:
        _print_view(f"### {view}", view)


def _source(column: SampleColumn) -> str:
    """How a number that is stored under another name is computed from the raw table."""
    sql = column.of_row or column.name
    if rate := re.fullmatch(r"\(CASE WHEN NOT (\w+)_spans_gap .* END\) \* (.+)", sql):
        return f"`rate({rate[1]}) * {float(rate[2]):.10g}`".replace(" * 1`", "`")
    return "" if sql == column.name or sql.startswith("CASE") else f"`{sql}`"


def _print_view(heading: str, name: str, more: str = "") -> None:
    view = described_views()[name]
    print(f"\n{heading}\n\nOne row for each {view.row}{more}.\n\n| Column | Unit | Meaning |\n|---|---|---|")
    for column, (unit, meaning) in view.columns.items():
        print(f"| `{column}` | {unit} | {meaning} |")


if __name__ == "__main__":
    main()
