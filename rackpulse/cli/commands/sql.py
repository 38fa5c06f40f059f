"""The `sql` command, which queries the store or exports its views."""

import os
import signal
import sys
from collections.abc import Iterable, Sequence
from itertools import chain
from pathlib import Path

import click
import msgspec

from rackpulse.cli.commands import rackpulse
from rackpulse.cli.options import LocalPath, with_settings
from rackpulse.cli.remote import asks_server, query_on_server
from rackpulse.config.settings import Settings
from rackpulse.system.errors import DamageFoundError, RackpulseError, repeated_after_damage
from rackpulse.system.text import REPLACEMENT, to_text

_BATCH_ROWS = 10_000


@rackpulse.command()
@click.argument("query", required=False)
@with_settings("data", "server", "format")
@click.option(
    "--export-views",
    "views_file",
    metavar="FILE",
    type=LocalPath(dir_okay=False),
    help="Write the views to a DuckDB file. They use the store's path on this machine.",
)
def sql(settings: Settings, query: str | None, views_file: Path | None) -> None:
    """Run a query in DuckDB's SQL on the store.

    `show tables` lists the views, and `describe gpu` the columns of one. With - as QUERY, it is read from
    standard input.
    """
    if query is None and views_file is None:
        raise click.UsageError('give a query, such as "select * from nodes", or --export-views FILE')
    is_remote = asks_server(settings)
    if views_file and is_remote:
        raise click.UsageError("--export-views cannot be given with --server")
    if views_file:
        _export(settings, views_file)
    if query is not None:
        text = to_text(sys.stdin.buffer.read() if query == "-" else os.fsencode(query))
        if REPLACEMENT in text:
            raise RackpulseError("the query is not UTF-8 text")
        (query_on_server if is_remote else _query_store)(settings, text)


@repeated_after_damage
def _query_store(settings: Settings, query: str) -> None:
    import duckdb

    from rackpulse.cli.printing.rows import print_rows
    from rackpulse.sinks.storage.store import Store
    from rackpulse.sinks.tables.damage import noticing_damage
    from rackpulse.sinks.views.create import connect_for_query

    # Let Ctrl-C kill the process even inside DuckDB, since there is nothing to save.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    may_repeat = False
    try:
        with connect_for_query(settings.data, query) as connection, noticing_damage(Store(settings.data)):
            if not (statements := connection.extract_statements(query)):
                raise RackpulseError("the query is empty")
            may_repeat = all(one.type == duckdb.StatementType.SELECT for one in statements)
            result = connection.execute(query)
            columns, first = result.description or [], result.fetchmany(_BATCH_ROWS)
            may_repeat = False  # Rows are about to be printed.
            rows: Iterable[Sequence[object]] = chain(
                first, chain.from_iterable(iter(lambda: result.fetchmany(_BATCH_ROWS), []))
            )
            if settings.format == "json":
                holds_json = [str(kind) == "JSON" for _, kind, *_ in columns]
                rows = (tuple(map(_unquoted, row, holds_json)) for row in rows)
            print_rows([name for name, *_ in columns], rows, settings.format)
    except DamageFoundError as error:
        if may_repeat:
            raise
        raise RackpulseError(str(error)) from error
    except duckdb.Error as error:
        # DuckDB ends its message with a copy of the query.
        raise RackpulseError(" ".join(str(error).partition("\nLINE ")[0].split())) from error


def _unquoted(value: object, is_json: bool) -> object:
    """DuckDB gives a JSON value as text, which must not be encoded a second time."""
    return msgspec.Raw(value) if is_json and isinstance(value, str) else value


def _export(settings: Settings, path: Path) -> None:
    from rackpulse.sinks.storage.store import Store
    from rackpulse.sinks.views.duckdb_file import export_views, holds_only_views

    if path.exists() and path.stat().st_size and not holds_only_views(path):
        raise RackpulseError(f"{path} holds something other than views; it was left as it is")
    export_views(Store(settings.data), path.absolute())
