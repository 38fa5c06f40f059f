"""The workload as the time series that the peers store."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from rackpulse.model.catalogue import FAMILY_NAMED
from rackpulse.model.packed import NOT_MEASURED, Block, decode_labels, decode_packed
from rackpulse.model.units import MICRO, MILLI
from rackpulse.sinks.tables.arrays import Ints

Labels = tuple[tuple[str, str], ...]


class Series(NamedTuple):
    labels: Labels
    """Sorted by name, and none of them empty, as remote write requires."""
    times_ms: Ints
    """When each value was read, which is a little after its tick."""
    values: Ints

    def aligned(self) -> "Series":
        """Return it with the times of the ticks, as a scraper that aligns its timestamps would send it."""
        return self._replace(times_ms=self.times_ms // MILLI * MILLI)


def labels_of(metric: str, **keys: object) -> Labels:
    named = {"__name__": metric} | {name: str(key) for name, key in keys.items() if key not in (None, "")}
    return tuple(sorted(named.items()))


def to_series(payloads: Iterable[bytes]) -> list[Series]:
    """Return every number that we store from these messages, in a series named `<family>_<field>`."""
    alike: dict[tuple[str, str, bytes, bytes], list[tuple[Block, range]]] = defaultdict(list)
    for message in map(decode_packed, payloads):
        ticks_ms = range(message.ts_us // MILLI, message.last_ts_us // MILLI + 1, message.tick_ms)
        for block in message.blocks:
            its_ticks_ms = ticks_ms[block.first_tick : block.first_tick + block.ticks]
            alike[message.node, block.family, block.labels, block.fields].append((block, its_ticks_ms))
    pieces = defaultdict(list)
    for (node, *_), blocks in alike.items():
        for piece in _pieces(node, blocks):
            pieces[piece.labels].append(piece)
    return [some[0] if len(some) == 1 else _joined(some) for some in pieces.values()]


def _pieces(node: str, blocks: list[tuple[Block, range]]) -> Iterator[Series]:
    """The blocks have the same devices, labels and fields."""
    first = blocks[0][0]
    family, devices = FAMILY_NAMED[first.family], decode_labels(first)
    shape = (len(first.fields), -1, len(devices))
    numbers = np.concatenate([np.frombuffer(one.numbers, "<i8").reshape(shape) for one, _ in blocks], axis=1)
    ticks_ms = np.fromiter(chain.from_iterable(ticks_ms for _, ticks_ms in blocks), np.int64)
    names = [family.number_positions[position] for position in first.fields]
    for index, device in enumerate(devices):
        described = dict(zip(family.labels, device, strict=True))
        keys = {name: described.pop(name) for name in family.device_keys}
        fields = dict(zip(names, numbers[:, :, index], strict=True))
        fields |= {name: np.full(len(ticks_ms), one) for name, one in described.items() if type(one) is int}
        # Nodes boot and tick at whole seconds, so the rest of their clock is the delay of the reading.
        times_ms = ticks_ms + fields["monotonic_us"] % MICRO // MILLI
        for name, values in fields.items():
            if name in family.stored and (is_known := values != NOT_MEASURED).any():
                labels = labels_of(f"{family.name}_{name}", node=node, **keys)
                known = slice(None) if is_known.all() else is_known  # A slice copies nothing.
                yield Series(labels, times_ms[known], values[known])


def _joined(pieces: list[Series]) -> Series:
    times_ms = np.concatenate([piece.times_ms for piece in pieces])
    order = np.argsort(times_ms)
    return Series(pieces[0].labels, times_ms[order], np.concatenate([one.values for one in pieces])[order])
