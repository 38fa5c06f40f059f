"""Numbers as nvidia-smi prints them, and as spreadsheets of any locale save them."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeVar

from rackpulse.importers.text import BadCellError

T = TypeVar("T")

_ABSENT = re.compile(
    r"\[.*\]|[-\u2013\u2014]*|#?n/?a|nan|null|err!|unknown error|not (supported|available|found)"
    r"|insufficient permissions|gpu (is lost|requires reset)|requested functionality has been deprecated",
    re.IGNORECASE,
)
_NUMBER_AND_UNIT = re.compile(r"'?([-+]?[\d.,][\d.,'\u2019\s]{0,40}?(?:[eE][-+]?\d\d?)?)\s*([^\d\s.,]*)")
_BY_DECIMAL_MARK = {
    mark: re.compile(
        rf"[-+]?(\d*([{mark}]\d+)?([eE][-+]?\d+)?|[1-9]\d{{0,2}}([{other}'\u2019\s]\d{{3}})+([{mark}]\d+)?)"
    )
    for mark, other in (".,", ",.")
}
_INT64_LIMIT = 2**63


def is_absent(cell: str) -> bool:
    return bool(_ABSENT.fullmatch(cell))


def convert_cells(cells: Sequence[str], convert: Callable[[str], T]) -> list[T | None]:
    """Convert a column, each distinct cell once. `convert` raises ValueError to say why a cell is bad."""
    converted: dict[str, T | None] = dict.fromkeys(cells)
    for cell in converted:
        try:
            converted[cell] = None if is_absent(cell) else convert(cell)
        except ValueError as error:
            raise BadCellError(cells.index(cell), str(error)) from None
    return [converted[cell] for cell in cells]


@dataclass(frozen=True, eq=False)
class Quantity:
    units: Mapping[str, int]
    """How many stored units each unit is. The first is nvidia-smi's, and is the default."""
    is_whole: bool = True
    """Whether nvidia-smi prints it without a fraction."""
    greatest: int = _INT64_LIMIT
    """The largest plausible value. It decides between the two meanings of a number such as 1,234."""

    def __call__(self, cells: Sequence[str], header_unit: str) -> list[int | None]:
        options = convert_cells(cells, lambda cell: self._by_decimal_mark(cell, header_unit))
        by_cell = {cell: option for cell, option in zip(cells, options, strict=True) if option}
        # A cell such as 1,234 is ambiguous, so it takes the decimal mark of the rest of its column.
        marks = set(_BY_DECIMAL_MARK).intersection(*by_cell.values())

        def choose(cell: str) -> int:
            values = set(by_cell[cell].values())
            if len(values) > 1:
                values = {by_cell[cell][mark] for mark in marks}
            if len(values) != 1:
                raise ValueError("can be read in two ways; save the numbers without thousands separators")
            return values.pop()

        return convert_cells(cells, choose)

    def _by_decimal_mark(self, cell: str, header_unit: str) -> dict[str, int]:
        """The cell's value in stored units, for each decimal mark with which it can be read."""
        match = _NUMBER_AND_UNIT.fullmatch(cell.replace("\u2212", "-"))
        numbers = {
            mark: Decimal(re.sub(rf"[^-+\deE{mark}]", "", match[1]).replace(",", "."))
            for mark, pattern in _BY_DECIMAL_MARK.items()
            if match and pattern.fullmatch(match[1])
        }
        if not match or not numbers:
            raise ValueError("is not a number; correct it, or make it N/A")
        usual = next(iter(self.units))
        unit = match[2] or header_unit or usual
        scale = next((scale for name, scale in self.units.items() if name.lower() == unit.lower()), None)
        if scale is None:
            raise ValueError(f"is in {unit[:20]}, not {usual or 'a plain count'}; check the columns' names")
        if any(int(number.as_tuple().exponent) > 0 for number in numbers.values()):
            raise ValueError("has lost digits; format the column as plain numbers and save it again")
        if usual == "%" and not match[2] and all(0 < number < 1 for number in numbers.values()):
            raise ValueError("looks like a share of 1; save the column as whole percent")
        if self.is_whole and scale == self.units[usual]:
            numbers = {mark: one for mark, one in numbers.items() if one == int(one)} or numbers
        values = {mark: round(number * scale) for mark, number in numbers.items()}
        if any(abs(value) >= _INT64_LIMIT for value in values.values()):
            raise ValueError("is too large; correct it, or make it N/A")
        return {mark: value for mark, value in values.items() if value <= self.greatest} or values
