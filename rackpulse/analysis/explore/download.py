"""Builds the table that the Explore page offers for download, in the metric's own unit."""

import pyarrow as pa
from duckdb import DuckDBPyConnection

from rackpulse.analysis.explore.answer import Answer
from rackpulse.analysis.explore.formatting import series_name
from rackpulse.analysis.explore.series import read_series
from rackpulse.analysis.explore.sql import series_keys, series_sql
from rackpulse.sinks.engine import identifier

MAX_SERIES = 1000


def series_table(connection: DuckDBPyConnection, answer: Answer) -> pa.Table:
    """Return a row for each step of each series, even those not drawn. Compared rows keep their own time."""
    question, plan = answer.question, answer.plan
    series = read_series(connection, question, plan, series_sql(question, plan), MAX_SERIES, with_peaks=True)
    keys, summaries = series_keys(question), series.summaries[:MAX_SERIES]
    named = {key: [one[key] for one in summaries] for key in keys} | {
        "id": pa.array([one["id"] for one in summaries], pa.uint64()),
        "series": pa.array([series_name(question, one) for one in summaries], pa.string()),
    }
    connection.register("named", pa.table(named))
    connection.register("points", series.points)
    return connection.sql(
        f"""SELECT ts - to_seconds(is_before::INTEGER * $shift_s) AS ts,
            if(is_before, 'before', 'chosen') AS period, {", ".join(["series", *map(identifier, keys)])},
            $metric AS metric, $stat AS stat, value, peak, $unit AS unit, $step_s AS step_s, is_partial
        FROM points JOIN named USING (id) ORDER BY series, ts""",
        params={
            "shift_s": plan.shift.total_seconds(),
            "metric": question.metric.name,
            "stat": question.stat,
            "unit": question.metric.unit,
            "step_s": plan.step_s,
        },
    ).to_arrow_table()
