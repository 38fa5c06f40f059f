import pytest

from rackpulse.sql_sandbox.display import pointing_at, to_display, with_tiny_numbers
from tests.support.sql_sandbox import answered


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (f"{2**53 - 1}", 2**53 - 1),
        (f"{2**53 + 1}", str(2**53 + 1)),  # A browser would round it.
        ("1 / 0", "inf"),
        ("null::double", None),
        ("timestamptz '2026-03-01 12:00:00+00'", "2026-03-01 17:45:00"),
        ("timestamp '2026-03-01 12:00:00.25'", "2026-03-01 12:00:00.250000"),
        ("'a' || chr(27) || chr(8238)", r"a\x1b\u202e"),
        ("repeat('x', 2001)", "x" * 2000 + "…"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_value_is_shown_as_it_is(value, shown):
    assert to_display(answered(f"select {value} as v").rows).to_pylist() == [{"v": shown}]


def test_an_error_rate_is_not_left_to_four_decimals():
    rows = answered("select -1.5e-12 rate, 0e0 zero, 0.25e0 share, 'a' word").rows
    assert with_tiny_numbers(rows) == ["rate"]


def test_the_caret_counts_characters_where_duckdb_counts_bytes():
    query = "select 'é',\n\t'ü', nope\nfrom cpu"
    line, caret = pointing_at(query, query.encode().index(b"nope")).split("\n")
    assert line.startswith("Line 2:") and line[caret.index("^") :] == "nope"
