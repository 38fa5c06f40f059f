"""Custom rules from the settings: an SQL condition on the rows of one view, and how long it has to hold."""

import math
import re
from collections.abc import Sequence
from typing import Any

import duckdb
import msgspec
import pyarrow as pa

from rackpulse.config.alerts import CustomRule
from rackpulse.model.catalogue import FAMILIES, GPU, Family
from rackpulse.model.rows import Row
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.evaluator import RuleQueryError, cause_of, shared_evaluator
from rackpulse.processors.rules.node.rule import NodeRule, RuleGroup
from rackpulse.sinks.engine import identifier, shared_engine
from rackpulse.sinks.tables.schemas import raw_schema
from rackpulse.sinks.tables.sparse import widened
from rackpulse.sinks.views.columns import view_columns
from rackpulse.sinks.views.scans import words_of
from rackpulse.system.errors import RackpulseError

_NOT_OF_ONE_ROW = re.compile(r'"class":"(SUBQUERY|WINDOW|STAR|PARAMETER)"')


def custom_rule_group(name: str, rule: CustomRule) -> RuleGroup:
    """Raises `RackpulseError`, naming the rule, unless the condition is a boolean expression over one row."""
    family = next(family for family in FAMILIES if family.name == rule.view)
    values = {column.name: column.of_row for column in view_columns(family) if column.of_row}
    words = re.findall(r"\w+", rule.condition.lower())
    named = [column for column in dict.fromkeys(words) if column in values]
    columns = list(
        dict.fromkeys([*family.device_keys, "tick_s", *(values.keys() & {"device", "job_id"}), *named])
    )
    schema = raw_schema(family)

    def evaluate(rows: pa.Table, shown: Sequence[str], condition: str) -> pa.Table:
        selected = ", ".join(f"{values[column]} AS {identifier(column)}" for column in shown)
        query = f"SELECT *, {condition} AS holds FROM (SELECT {selected} FROM raw) AS {family.name}"
        needed = words_of(selected)
        return shared_evaluator().run(
            query, widened(rows, pa.schema(one for one in schema if one.name in needed))
        )

    try:
        condition = _one_expression(rule.condition)
        # Offer every column, so that DuckDB can suggest one for a misspelt name.
        kind = evaluate(schema.empty_table(), list(values), condition)["holds"].type
        if kind != pa.bool_():
            raise ValueError("it is neither true nor false; compare it with something")
        # A row that the condition fails on is not judged, and stops nothing.
        condition = f"TRY({condition})"
        # Some mistakes, such as an unknown time zone, show only on a row.
        evaluate(pa.Table.from_pylist([{"ts": 0}], schema), columns, condition)
    except (duckdb.Error, RuleQueryError, ValueError) as error:
        raise RackpulseError(f"the condition of the rule {name!r} is refused: {cause_of(error)}") from None

    def judge(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
        return {
            msgspec.json.encode([row[key] for key in family.device_keys]).decode(): (
                _finding(context, family, rule, row, named) if row["holds"] else None
            )
            for row in rows
            if row["holds"] is not None
        }

    return RuleGroup(
        family,
        [NodeRule(name, judge, [*columns, "holds"], when=lambda rows, _: [rows["holds"]])],
        derive=lambda rows: evaluate(rows, columns, condition),
    )


def _one_expression(text: str) -> str:
    """The expression as DuckDB's parser prints it, so that no comment or second statement survives."""
    printed = str(duckdb.SQLExpression(text))
    with shared_engine().cursor() as cursor:
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [f"SELECT {printed}"]).fetchall()
    if _NOT_OF_ONE_ROW.search(tree):
        raise ValueError("it may look at one row only, with no subquery or window")
    return f"({printed})"


def _finding(
    context: NodeContext, family: Family, rule: CustomRule, row: Row, named: Sequence[str]
) -> Finding:
    keys = {key: row[key] for key in family.device_keys}
    device = row.get("device") or next((str(value) for value in keys.values() if value is not None), None)
    readings = {name: _plain(row[name]) for name in named}
    shown = ", ".join(f"{name} = {value}" for name, value in readings.items())
    place = f"{'GPU ' if family is GPU else ''}{device}: " if device else ""
    return context.finding(
        rule.severity,
        f"{place}{rule.summary or ' '.join(rule.condition.split())}" + (f" ({shown})" if shown else ""),
        rule.action or "See the rule in the settings.",
        device=device,
        job_id=row.get("job_id"),
        evidence=keys | {"view": rule.view, "condition": rule.condition, "readings": readings},
        hold_s=rule.duration_s,
        forget_s=max(context.limits.quiet_after_s, 3 * row["tick_s"]),
    )


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 3) if math.isfinite(value) else None
    return value if isinstance(value, int | str | list | None) else str(value)
