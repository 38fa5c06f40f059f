"""Views over each node's latest inventory, whose columns are the fields of its structs."""

import json
from collections.abc import Iterator
from typing import Any

from msgspec import inspect

from rackpulse.model import Inventory
from rackpulse.sinks.engine import literal

_VIEWS_OF_LISTS = {"gpus": "gpu_inventory", "adapters": "adapter_inventory", "links": "topology"}


def inventory_queries(scan: str) -> Iterator[tuple[str, str]]:
    structure = _structure(inspect.type_info(Inventory))

    def latest(fields: dict[str, Any]) -> str:
        parsed = f"from_json(arg_max(document, ts), {literal(json.dumps(fields))})"
        return f"""(SELECT node, max(ts) AS since, arg_max(origin, ts) AS origin, {parsed} AS parts
            FROM {scan} GROUP BY node)"""

    own = {name: kind for name, kind in structure.items() if name not in _VIEWS_OF_LISTS}
    yield "node_inventory", f"SELECT node, parts.*, since, origin FROM {latest(own)}"
    for name, view in _VIEWS_OF_LISTS.items():
        rows = latest({name: structure[name]})
        yield view, f"SELECT node, unnest(parts.{name}, max_depth := 2), since, origin FROM {rows}"
    yield "inventories", f"SELECT ts, node, document::JSON AS document, origin FROM {scan}"


def _structure(kind: inspect.Type) -> Any:
    """A type as DuckDB's `from_json` takes it."""
    match kind:
        case inspect.StructType():
            return {field.name: _structure(field.type) for field in kind.fields}
        case inspect.ListType():
            return [_structure(kind.item_type)]
        case inspect.UnionType():
            return _structure(next(one for one in kind.types if not isinstance(one, inspect.NoneType)))
    return "BIGINT" if isinstance(kind, inspect.IntType) else "VARCHAR"
