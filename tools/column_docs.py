"""Prints docs/columns.md from the metric catalogue."""

from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.job_metrics import JOB_METRICS
from rackpulse.sinks import check_table
from rackpulse.sinks.columns import view_columns
from rackpulse.sinks.efficiency import JOB_FIGURES, NODE_FIGURES
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.job_tables import GPU_COLUMNS, JOB_COLUMNS, METRIC_COLUMNS, NODE_COLUMNS, Field
from rackpulse.sinks.view_queries import view_queries

_OTHER_VIEWS = (
    "events",
    "logs",
    "node_inventory",
    "gpu_inventory",
    "adapter_inventory",
    "topology",
    "job_records",
    *check_table.VIEWS.values(),
)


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
    _print_job_views()
    print("\n## Other views\n\n| View | Columns |\n|---|---|")
    connection, queries = connect_in_memory(), view_queries(lambda _: "")
    for view in _OTHER_VIEWS:
        print(f"| `{view}` | `{' '.join(connection.sql(queries[view]()).columns)}` |")


def _print_job_views() -> None:
    for view, keys, figures in [
        ("efficiency", "node", NODE_FIGURES),
        ("job_efficiency", "node job_id", JOB_FIGURES),
    ]:
        rows = [(figure.name, figure.unit, figure.meaning) for figure in figures]
        _print_section(f"{view}, {view}_1h", f"One row for each `ts {keys}`.", rows)
    units = {metric.name: metric.unit for metric in JOB_METRICS}
    notes = {
        "missing": Field(str, "A map from each metric that is NULL to the reason"),
        "node_wide": Field(str, "A list of the metrics that other jobs on a shared node have a part in"),
    }
    for view, keys, columns in [
        ("jobs", "job_id run", JOB_COLUMNS),
        ("job_metrics", "job_id run", METRIC_COLUMNS | notes),
        ("job_nodes", "job_id run node", NODE_COLUMNS),
        ("job_gpus", "job_id run node uuid", GPU_COLUMNS),
    ]:
        rows = [(name, units.get(name, ""), field.meaning) for name, field in columns.items()]
        _print_section(view, f"One row for each `{keys}`.", rows)


def _print_section(title: str, lead: str, rows: list[tuple[str, str, str]]) -> None:
    print(f"\n## {title}\n\n{lead}\n\n| Column | Unit | Meaning |\n|---|---|---|")
    for name, unit, meaning in rows:
        print(f"| `{name}` | {unit} | {meaning} |")


if __name__ == "__main__":
    main()
