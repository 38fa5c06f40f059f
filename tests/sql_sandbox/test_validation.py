import pytest

from rackpulse.sql_sandbox.protocol import QueryError
from rackpulse.sql_sandbox.validation import validate
from tests.support.sql_sandbox import locked, reads, writes


@pytest.fixture(scope="module")
def connection():
    with locked() as connection:
        yield connection


@pytest.mark.parametrize(
    "query",
    [
        "select 1;",
        "-- why\nfrom gpu; -- and so",
        "describe gpu",
        "summarize select * from cpu",
        "show tables",
        "values (1) union all from RANGE(3)",
        "with recursive r(n) as (select 1 union select n + 1 from r where n < 3) from r",
        "pivot gpu on device in ('0') using avg(util_pct)",
        "unpivot cpu on load1, load5",
        "from alerts, json_each(evidence), unnest(jobs)",
        "select 'COPY_QUERY_NODE' as type, {type: 'COPY_QUERY_NODE'}, '/etc' as \"a/b\"",
    ],
)
def test_what_only_reads_passes(connection, query):
    validate(connection, query)


@pytest.mark.parametrize(
    ("query", "words"),
    [
        (" -- nothing", "empty"),
        ("selec 1", "syntax error"),
        ("select 1; select 2", "one query"),
        ("select $1", "parameter"),
        ("explain select 1", "EXPLAIN"),
        ("pivot gpu on device using avg(util_pct)", "list its columns"),
        ("select " + "abs(" * 600 + "1" + ")" * 600, "too deep|depth"),
        *(
            (statement, "Only queries that read")
            for statement in [
                *("install httpfs", "load httpfs", "set threads = 64", "reset lock_configuration"),
                *("pragma version", "call checkpoint()", "create table t (n int)", "drop view gpu"),
                "with x as (delete from t returning *) from x",
                "describe with x as (insert into t values (1)) select 1",
            ]
        ),
        ("from query('select 1')", r"query\(\)"),
        ("from system.main.Query_Table('gpu')", "cannot be used"),
        ("select (select 1 from range((select count(*) from glob('*'))))", "glob"),
        ("from gpu order by exists (from enable_logging())", "enable_logging"),
        ("summarize from read_text('x')", "read_text"),
        ("select json_serialize_plan('export database ''x''')", "json_serialize_plan"),
        ("select ('export database ''x''').JSON_serialize_plan()", "cannot be used"),
        ("describe '/store/tables/cpu/x.parquet'", "Files"),
        ('from "/store/x".csv', "Files"),
    ],
)
def test_a_refusal_says_why(connection, query, words):
    with pytest.raises(QueryError, match=words):
        validate(connection, query)


def test_every_known_escape_is_refused(connection, filled):
    for query in writes(filled) + reads(filled):
        with pytest.raises(QueryError, match=r"here|one query"):
            validate(connection, query)
