"""The room that the same samples take here and in the peers, once all have compacted them."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from benchmarks.costs.loading import HOUR_S, OUR_FOLDER, load_peer, load_store, recent_hour_s, series_by_node
from benchmarks.costs.peers import Peer, Size, require
from rackpulse.sinks.storage.store import Store


class PeerSize(NamedTuple):
    peer: str
    is_aligned: bool
    """Whether it got the times of the ticks, instead of the times of reading."""
    size: Size


class Figures(NamedTuple):
    ticks_s: range
    values: int
    bytes_by_table: Counter[str]
    """Of our current Parquet files, whole. Delta's logs, which expire, are left out."""
    bytes_by_column: Counter[str]
    """By `<table>.<column>`."""
    peers: list[PeerSize]


def measure(folder: Path, nodes: int, ticks: int, kinds: Sequence[type[Peer]]) -> Figures:
    """Every node is simulated on its own. The stores stay in `folder`, for `queries.measure_raw`."""
    require(*(kind.program for kind in kinds))
    start_s = recent_hour_s() - HOUR_S
    ticks_s = range(start_s, start_s + ticks)
    series = list(series_by_node(load_store(folder / OUR_FOLDER, nodes, ticks_s)))

    def load(case: tuple[type[Peer], bool]) -> tuple[int, PeerSize]:
        kind, is_aligned = case
        with kind(folder / (kind.program + "-aligned" * is_aligned)) as peer:
            values = load_peer(
                peer, ([one.aligned() for one in its] for its in series) if is_aligned else series
            )
            size = peer.compact()
            peer.check_count(values, ticks_s)
        return values, PeerSize(kind.__name__, is_aligned, size)

    with ThreadPoolExecutor() as threads:
        counts, peers = zip(*threads.map(load, product(kinds, (False, True))), strict=True)
    return Figures(ticks_s, counts[0], *_our_bytes(Store(folder / OUR_FOLDER)), list(peers))


def _our_bytes(store: Store) -> tuple[Counter[str], Counter[str]]:
    by_table, by_column = Counter[str](), Counter[str]()
    for name, table in store.open_tables().items():
        for file in table.files():
            by_table[name] += file.size_bytes
            metadata = pq.read_metadata(file.sql_path)
            for group, column in product(range(metadata.num_row_groups), range(metadata.num_columns)):
                chunk = metadata.row_group(group).column(column)
                by_column[f"{name}.{chunk.path_in_schema}"] += chunk.total_compressed_size
    return by_table, by_column
