"""Custom rules from the settings: an SQL condition on the rows of one view, and how long it has to hold."""

import re
from collections.abc import Sequence

import pyarrow as pa

from rackpulse.config.alerts import CustomRule
from rackpulse.model.catalogue import FAMILY_NAMED
from rackpulse.model.rows import Row
from rackpulse.processors.rules import conditions
from rackpulse.processors.rules.episodes import Finding, Verdicts
from rackpulse.processors.rules.evaluator import shared_evaluator
from rackpulse.processors.rules.node.context import NodeContext
from rackpulse.processors.rules.node.rule import NodeRule, RuleGroup
from rackpulse.sinks.engine import identifier
from rackpulse.sinks.tables.schemas.catalogue import raw_schema
from rackpulse.sinks.tables.sparse import widened
from rackpulse.sinks.views.columns import view_columns
from rackpulse.sinks.views.scans import words_of


def custom_rule_group(name: str, rule: CustomRule) -> RuleGroup:
    """Raises `RackpulseError`, naming the rule, unless the condition is a boolean expression over one row."""
    family = FAMILY_NAMED[rule.view]
    values = {column.name: column.of_row for column in view_columns(family) if column.of_row}
    words = re.findall(r"\w+", rule.condition.lower())
    named = [column for column in dict.fromkeys(words) if column in values]
    labels = values.keys() & {"device", "job_id"}
    columns = list(dict.fromkeys([*family.device_keys, "tick_s", *labels, *named]))
    schema = raw_schema(family)

    def evaluate(rows: pa.Table, shown: Sequence[str], condition: str) -> pa.Table:
        selected = ", ".join(f"{values[column]} AS {identifier(column)}" for column in shown)
        query = f"SELECT *, {condition} AS holds FROM (SELECT {selected} FROM raw) AS {family.name}"
        words = words_of(selected)
        needed = pa.schema(one for one in schema if one.name in words)
        return shared_evaluator().run(query, widened(rows, needed))

    with conditions.refusing(name):
        condition = conditions.one_expression(rule.condition)
        if conditions.aggregates_in(condition):
            raise ValueError("it may look at one row only, unless the rule has a window_s")
        # Offer every column, so that DuckDB can suggest one for a misspelt name.
        conditions.require_boolean(evaluate(schema.empty_table(), list(values), condition)["holds"])
        # A row that the condition fails on is not judged, and stops nothing.
        condition = f"TRY({condition})"
        # Some mistakes, such as an unknown time zone, show only on a row.
        evaluate(pa.Table.from_pylist([{"ts": 0}], schema), columns, condition)

    def finding(context: NodeContext, row: Row) -> Finding:
        keys, readings = {key: row[key] for key in family.device_keys}, {name: row[name] for name in named}
        what, fields = conditions.describe_match(rule, keys, row.get("device"), readings)
        forget_s = max(context.limits.quiet_after_s, 3 * row["tick_s"])
        return context.finding(what=what, job_id=row.get("job_id"), forget_s=forget_s, **fields)

    def judge(context: NodeContext, rows: Sequence[Row]) -> Verdicts:
        verdicts = {}
        for row in rows:
            if row["holds"] is not None:
                subject = conditions.subject_of([row[key] for key in family.device_keys])
                verdicts[subject] = finding(context, row) if row["holds"] else None
        return verdicts

    return RuleGroup(
        family,
        [NodeRule(name, judge, [*columns, "holds"], when=lambda rows, _: [rows["holds"]])],
        derive=lambda rows: evaluate(rows, columns, condition),
    )
