import csv
import io

import duckdb
import pyarrow.parquet as pq
import pytest
from msgspec.structs import replace

from rackpulse.sql_sandbox.protocol import QueryError
from tests.support.sql_sandbox import LIMITS, answered


def from_csv(answer):
    return list(csv.reader(io.StringIO(answer.as_csv().decode(), newline="")))


def from_parquet(answer):
    return pq.read_table(io.BytesIO(answer.as_parquet()))


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("sum(-2)", "-2"),
        (f"{2**127 - 1}::hugeint", str(2**127 - 1)),
        (f"{2**128 - 1}::uhugeint", str(2**128 - 1)),
        (f"[{2**100 + 1}::hugeint]", f"[{2**100 + 1}]"),
        ("1.50", "1.50"),
        ("-1 / 0", "-inf"),
        ("null", ""),
        ("'=1+1'", "'=1+1"),
        ("interval 90 minutes", "01:30:00"),
        (r"'\xFF'::blob", r"\xFF"),
        ("{a: [1, null], b: map {'k': true}}", '{"a":[1,null],"b":{"k":true}}'),
        ("timestamptz '2026-03-01 12:00:00+00'", "2026-03-01 17:45:00+05:45"),
        ("'infinity'::timestamptz", "infinity"),
        ("date '12026-03-01'", "12026-03-01"),
    ],
)
def test_a_value_is_exact_in_csv_and_has_a_place_in_parquet(value, text):
    answer = answered(f"select {value} as v")
    assert from_csv(answer) == [["v"], [text]] and from_parquet(answer).shape == (1, 1)


def test_every_type_of_duckdbs_can_be_downloaded():
    with duckdb.connect() as connection:
        connection.execute("create table kinds as from test_all_types()")
        answer, names = answered("from kinds", connection), connection.table("kinds").columns
    assert from_csv(answer)[0] == from_parquet(answer).column_names == names and len(from_csv(answer)) == 4


def test_parquet_keeps_lists_structs_and_sums_as_they_are():
    answer = answered("select [1, 2] l, sum(3) s, {a: '=x'} r")
    assert from_parquet(answer).to_pylist() == [{"l": [1, 2], "s": 3, "r": {"a": "=x"}}]


def test_columns_of_one_name_are_all_kept():
    names, values = from_csv(answered('select 1 a, 2 a, 3 a_1, 4 "A"'))
    assert len({name.lower() for name in names}) == 4 and values == ["1", "2", "3", "4"]


def test_no_rows_still_have_their_columns():
    answer = answered("select now() t, sum(1) over () s, [1] l where false")
    assert from_csv(answer) == [["t", "s", "l"]] and from_parquet(answer).shape == (0, 3)


@pytest.mark.parametrize("limit", [1000, 2048])
def test_a_result_is_cut_only_past_the_limit_and_its_files_say_so(limit):
    whole, cut = (
        answered(f"from range({rows}) order by 1 desc", limits=replace(LIMITS, rows=limit))
        for rows in (limit, limit + 1)
    )
    assert (whole.cut, whole.file_name("csv"), from_parquet(whole).schema.metadata) == (
        None,
        "rackpulse.csv",
        None,
    )
    assert (cut.cut, cut.file_name("csv")) == ("rows", f"rackpulse-first-{limit}-rows.csv")
    assert from_parquet(cut).schema.metadata == {b"rackpulse.cut": b"only the first %d rows" % limit}
    assert from_parquet(cut)["range"].to_pylist() == list(range(limit, 0, -1))


@pytest.mark.parametrize(("row_bytes", "rows"), [(1_100_000, 14), (17_000_000, 0)])
def test_a_result_is_cut_at_16_of_the_512_megabytes(row_bytes, rows):
    answer = answered(f"select repeat('x', {row_bytes}) from range({rows + 2})")
    assert (len(answer.rows), answer.cut) == (rows, "bytes")


def test_the_columns_are_limited():
    with pytest.raises(QueryError, match="1,001 columns"):
        answered("select " + "1," * 1001)
