"""DuckDB's own settings, without validation or the kernel's limits."""

import duckdb
import pytest

from tests.support.sql_sandbox import locked, reads


def test_only_the_tables_can_be_read(filled):
    table = filled.folder / "tables" / "cpu"
    with locked([table]) as connection:
        assert connection.sql(f"select cores from '{table}/period=*/*.parquet'").fetchall() == [(8,)]
        for query in reads(filled):
            with pytest.raises(duckdb.PermissionException):
                connection.execute(query).fetchall()


@pytest.mark.parametrize(
    "statement",
    [
        "set enable_external_access = true",
        "reset lock_configuration",
        "set threads = 9",
        "load '/x/y.duckdb_extension'",
    ],
)
def test_the_settings_are_locked(statement):
    with locked() as connection, pytest.raises(duckdb.Error, match=r"locked|disabled"):
        connection.execute(statement)
