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
                where = "" if column.of_row else " (windows only)"
                print(
                    f"| `{column.name}`{kin} | {column.unit} | {column.meaning}{where} | {_source(column)} |"
                )
        if listed is shared:
            print("\nBelow, `_max` means that windows also have the greatest value as `<name>_max`, and")
            print("`_total` that `<name>_total` is the hardware's own count. The last column is for")
            print("[other readers](../how-to/other-readers.md), and is empty if it is stored as shown.")
    for view in ("efficiency", "job_efficiency"):
        _print_view(f"## {view}, {view}_1h", view, " or hour")
    for view in ("jobs", "job_metrics", "job_nodes", "job_gpus"):
        _print_view(f"## {view}", view)
    print("\n## Other views")
    for view in MEANINGS:
        _print_view(f"### {view}", view)


def _source(column: SampleColumn) -> str:
    if column.of_row in (None, column.name):
        return ""
    # The SQL of a rate is `rate_sql` times a factor.
    if rate := re.fullmatch(r"\(CASE WHEN NOT (\w+)_spans_gap .* END\) \* (.+)", column.of_row or ""):
        return f"Rate of `{rate[1]}` × {float(rate[2]):.10g}"
    return "" if "CASE" in (column.of_row or "") else f"`{column.of_row}`"


def _print_view(heading: str, name: str, more: str = "") -> None:
    view = described_views()[name]
    print(f"\n{heading}\n\nOne row for each {view.row}{more}.\n\n| Column | Unit | Meaning |\n|---|---|---|")
    for column, (unit, meaning) in view.columns.items():
        print(f"| `{column}` | {unit} | {meaning} |")


if __name__ == "__main__":
    main()
