"""Prints docs/columns.md from the metric catalogue."""

from rackpulse.model.catalogue import FAMILIES
from rackpulse.sinks.columns import view_columns


def main() -> None:
    print("# Columns of the sample views\n")
    print("`make docs` writes this page from `rackpulse/model/readings.py`. [SQL](sql.md) has the rules.")
    for family in FAMILIES:
        print(f"\n## {family.name}, {family.name}_1m, {family.name}_1h\n")
        print("| Column | Unit | Meaning |\n|---|---|---|")
        for column in view_columns(family):
            where = "" if column.of_row else " (windows only)"
            print(f"| `{column.name}` | {column.unit} | {column.meaning}{where} |")


if __name__ == "__main__":
    main()
