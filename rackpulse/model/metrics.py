"""The kinds of metric. A reading's field is annotated with one, and all else follows from that."""

from dataclasses import KW_ONLY, dataclass

INT64_MAX = 2**63 - 1


@dataclass(frozen=True)
class Metric:
    meaning: str
    _: KW_ONLY
    unit: str = ""
    """The unit in the views."""
    column: str | None = None
    """The name in the views, where it is not the field's."""
    per: int = 1
    """How many of the field's native units make one `unit`."""


@dataclass(frozen=True, kw_only=True)
class Key(Metric):
    """Tells rows apart: a window is one row for each node and combination of keys."""

    names_device: bool = True
    """Counter baselines follow the keys that name the device."""


@dataclass(frozen=True, kw_only=True)
class Epoch(Metric):
    """Changes when a device's counters start over. It is not stored."""


@dataclass(frozen=True, kw_only=True)
class Text(Metric):
    is_list: bool = False
    """Names joined by commas, which the views show as a list."""


@dataclass(frozen=True, kw_only=True)
class Flags(Metric):
    """A bit mask, which the views show in words."""

    words: tuple[tuple[int, str], ...]

    def in_words(self, mask: int) -> str:
        return ", ".join(word for bits, word in self.words if mask & bits)


@dataclass(frozen=True, kw_only=True)
class Gauge(Metric):
    valid: tuple[int, int] = (0, INT64_MAX)
    """The least and greatest possible reading, in native units."""


@dataclass(frozen=True)
class Rate:
    """A counter's increase over time, as a column of the views."""

    column: str
    meaning: str
    unit: str
    factor: float = 1
    """Turns native units per microsecond into `unit`."""


@dataclass(frozen=True)
class Ceiling:
    """No counter can grow by `per_us` times the reading's `field` in a microsecond."""

    field: str
    per_us: float
    kind: str | None = None
    """Holds only for devices of this kind."""


@dataclass(frozen=True, kw_only=True)
class Counter(Metric):
    rate: Rate | None = None
    is_error: bool = False
    """Error counters also keep the hardware's own figure, as `<name>_total`."""
    bits: int | None = None
    """The narrowest width on an RDMA port, where a counter stops at all ones."""
    wraps_at: str | None = None
    """The field that gives the value at which the counter returns to zero."""
    ceiling: Ceiling | None = None
