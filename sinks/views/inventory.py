"""The views of each node's inventory. Their columns are the fields of the `Inventory` structs."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from msgspec import inspect

from rackpulse.model import Inventory
from rackpulse.sinks.engine import from_json_sql

_VIEWS_OF_LISTS = {"gpus": "gpu_inventory", "adapters": "adapter_inventory", "links": "topology"}


def inventory_queries(scan: Callable[[], str]) -> dict[str, Callable[[], str]]:
    structure = _inventory_structure()

    def latest(columns: str, fields: dict[str, Any]) -> str:
        return f"""SELECT node, {columns}, since, origin FROM (
            SELECT node, arg_max(ts, revision) AS since, arg_max(origin, revision) AS origin,
                {from_json_sql("arg_max(document, revision)", fields)} AS parts
            FROM {scan()} GROUP BY node)"""

    own = {name: kind for name, kind in structure.items() if name not in _VIEWS_OF_LISTS}
    return {
        "inventories": lambda: f"SELECT ts, node, document::JSON AS document, origin FROM {scan()}",
        "node_inventory": partial(latest, "parts.*", own),
        **{
            view: partial(latest, f"unnest(parts.{name}, max_depth := 2)", {name: structure[name]})
            for name, view in _VIEWS_OF_LISTS.items()
        },
    }


@cache
def _inventory_structure() -> Any:
    return _structure(inspect.type_info(Inventory))


def _structure(kind: inspect.Type) -> Any:
    """Describe a type in the form that DuckDB's `from_json` takes."""
    match kind:
        case inspect.StructType():
            return {field.name: _structure(field.type) for field in kind.fields}
        case inspect.ListType():
            return [_structure(kind.item_type)]
        case inspect.UnionType():
            return _structure(next(one for one in kind.types if not isinstance(one, inspect.NoneType)))
    return "BIGINT" if isinstance(kind, inspect.IntType) else "VARCHAR"
