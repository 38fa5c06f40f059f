"""Prints docs/columns.md from the metric catalogue."""

from rackpulse.model.catalogue import FAMILIES
from rackpulse.sinks.columns import view_columns
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.view_queries import view_queries

_OTHER_VIEWS = ("events", "logs", "node_inventory", "gpu_inventory", "adapter_inventory", "topology")


def main() -> None:
    print("# Columns\n")
    print("`make docs` writes this page from `rackpulse/model`. [SQL](sql.md) has the rules.")
    columns = {family: view_columns(family) for family in FAMILIES}
    shared = [one for one in columns[FAMILIES[0]] if all(one in others for others in columns.values())]
    sections = {"In every sample view": shared} | {
        f"{family.name}, {family.name}_1m, {family.name}_1h": [one for one in own if one not in shared]
        for family, own in columns.items()
    }
    for title, listed in sections.items():
        print(f"\n## {title}\n\n| Column | Unit | Meaning |\n|---|---|---|")
        names = {column.name for column in listed}
        for column in listed:
            if not column.name.endswith(("_max", "_total")):
                kin = "".join(f", `{end}`" for end in ("_max", "_total") if column.name + end in names)
                where = "" if column.of_row else " (windows only)"
                print(f"| `{column.name}`{kin} | {column.unit} | {column.meaning}{where} |")
        if listed is shared:
            print("\nBelow, `_max` means that windows also have the greatest value as `<name>_max`, and")
            print("`_total` that `<name>_total` is the hardware's own count.")
    print("\n## Other views\n\n| View | Columns |\n|---|---|")
    connection, queries = connect_in_memory(), view_queries(lambda _: [])
    for view in _OTHER_VIEWS:
        print(f"| `{view}` | `{' '.join(connection.sql(queries[view]()).columns)}` |")


if __name__ == "__main__":
    main()
