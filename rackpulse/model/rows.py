"""The type of a query's result."""

from collections.abc import Mapping
from typing import Any

Row = Mapping[str, Any]
"""One row of a view, by column name."""
