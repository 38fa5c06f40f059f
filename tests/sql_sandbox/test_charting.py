import pytest
from msgspec.structs import replace

from rackpulse.sql_sandbox.charting import MAX_BARS, MAX_POINTS, Choice, suggest, to_points
from tests.support.sql_sandbox import LIMITS, answered

MINUTES = "to_timestamp(60 * range) ts"


def points(query, choice=None, max_lines=24):
    rows = answered(query).rows
    return to_points(rows, choice or suggest(rows), max_lines)


@pytest.mark.parametrize(
    ("query", "choice"),
    [
        ("select now() ts, 1 a_gpus, 2 b_pct, 3 c_gpus", ("lines", "ts", ["a_gpus", "c_gpus"], [])),
        (
            "select now() ts, node, node || device uuid, 1.0 tick_s, device, 'same' origin, 5 util_pct "
            "from unnest(['a', 'b']) n(node), unnest(['0', '1']) d(device)",
            ("lines", "ts", ["util_pct"], ["node", "device"]),
        ),
        ("select 'n' node, 1 port, sum(2) errors, now() last_at", ("bars", "node", ["errors"], ["port"])),
        ("select count(*) jobs, 'ann' who", ("bars", "who", ["jobs"], [])),
        ("select 1 power_w, 2 temp_c", ("points", "power_w", ["temp_c"], [])),
        ("select 'a' word, now() ts", None),
    ],
)
def test_the_suggestion_follows_the_columns(query, choice):
    assert suggest(answered(query).rows) == choice


def test_a_line_breaks_at_a_missing_row_at_null_and_at_infinity():
    value = "case range when 5 then null when 8 then 1 / 0 else range end"
    found = points(f"select {MINUTES}, {value} v from range(11) where range != 2 order by random()")
    assert found.frame.groupby("stretch")["value"].agg(list).tolist() == [[0, 1], [3, 4], [6, 7], [9, 10]]


def test_rows_that_share_an_x_are_neither_joined_nor_added_up():
    query = "select current_date d, 'a' node, unnest([1, 2]) v"
    lines, bars = points(query), points(query, Choice("bars", "node", ["v"], []))
    assert (lines.kind, lines.frame["value"].tolist(), len(lines.notes)) == ("points", [1, 2], 1)
    assert bars.frame[["x", "value"]].to_numpy().tolist() == [["1: a", 1], ["2: a", 2]]


def test_thinning_keeps_a_spike_and_a_dip():
    value = "case range when 7001 then 99 when 13 then -9 else range % 2 end"
    rows = answered(f"select {MINUTES}, {value} v from range(30000)", limits=replace(LIMITS, rows=10**5)).rows
    found = to_points(rows, suggest(rows), 24)
    assert len(found.frame) <= MAX_POINTS and {99, -9} < set(found.frame["value"]) and found.notes


def test_what_is_left_out_is_told():
    lines = points("select now() ts, 'n' || range node, range v from range(5)", max_lines=2)
    assert set(lines.frame["line"]) == {"n3", "n4"} and "of 5" in lines.notes[0]
    bars = points("select 'n' || range node, range v from range(50)")
    assert bars.frame["value"].tolist() == list(range(MAX_BARS)) and "of 50" in bars.notes[0]
