"""The kinds of metric. Annotating a reading's field with one defines its columns, windows and views."""

from dataclasses import KW_ONLY, dataclass

INT64_MAX = 2**63 - 1


@dataclass(frozen=True)
class Metric:
    meaning: str
    _: KW_ONLY
    unit: str = ""
    """The unit in the views."""
    column: str | None = None
    """The column's name in the views, if it differs from the field's."""
    per: int = 1
    """How many of the field's native units make one `unit`."""


@dataclass(frozen=True, kw_only=True)
class Key(Metric):
    """A field that identifies rows: each window has one row for each node and combination of keys."""

    names_device: bool = True
    """Whether the key identifies the device. Counter baselines are kept for each device."""


@dataclass(frozen=True, kw_only=True)
class Epoch(Metric):
    """A field that changes when a device's counters restart. It is not stored."""


@dataclass(frozen=True, kw_only=True)
class Text(Metric):
    is_list: bool = False
    """Whether the value is names joined by commas, which the views show as a list."""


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
    """A limit on plausible growth: `per_us` times the reading's `field`, in each microsecond."""

    field: str
    per_us: float
    kind: str | None = None
    """If given, the limit applies only to devices of this kind."""


@dataclass(frozen=True, kw_only=True)
class Counter(Metric):
    rate: Rate | None = None
    is_error: bool = False
    """Error counters also keep the hardware's own figure, as `<name>_total`."""
    bits: int | None = None
    """The counter's smallest width on an RDMA port, where counters saturate instead of wrapping."""
    wraps_at: str | None = None
    """The field that gives the value at which the counter returns to zero."""
    ceiling: Ceiling | None = None
