"""Makes the rows of many racks from those of one."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.pages.rack import NODES

MAX_RACKS = 100
_NOISE = 0.05
_MEASURED = re.compile(
    r"(util_pct|power_mw|energy_.j|.*temp_.*|mem_used_bytes|.*_active_bp|(.*_)?[rt]x_(bytes|packets)|busy_us)"
    r"(_weighted__sum|_timed__sum|_rate__max|__max|__sum)?|(used|busy)_(core|gpu|gpu)_s__sum"
)
"""The columns that get noise, so that no copy compresses as a repeat of another."""


def node_names(racks: int) -> list[str]:
    return [name for rack in range(racks) for name in _renamed("node", pa.array(NODES), rack).to_pylist()]


def for_racks(rows: pa.Table, racks: int) -> pa.Table:
    """Each rack has its own nodes, GPUs, jobs and alerts."""
    noise = pc.subtract(1, pc.multiply(pc.random(len(rows) * racks, initializer=len(rows)), _NOISE))
    return pa.table(
        [_column(name, rows[name].combine_chunks(), racks, noise) for name in rows.column_names], rows.schema
    )


def _column(name: str, values: pa.Array, racks: int, noise: pa.Array) -> pa.ChunkedArray:
    if values.null_count == len(values):
        return pa.chunked_array([pa.nulls(len(noise), values.type)])
    if values.type == pa.string():
        coded = values.dictionary_encode()
        copies = [_renamed(name, coded.dictionary, rack).take(coded.indices) for rack in range(racks)]
        return pa.chunked_array([pa.concat_arrays(copies)])
    repeated = pa.concat_arrays([values] * racks)
    if _MEASURED.fullmatch(name) and not pa.types.is_timestamp(values.type) and values.type != pa.bool_():
        noisy = pc.multiply(repeated.cast(pa.float64(), safe=False), noise)
        repeated = noisy.cast(values.type, safe=False)
    return pa.chunked_array([repeated])


def _renamed(name: str, texts: pa.Array, rack: int) -> pa.Array:
    changes = {"r00n": f"r{rack:02}n", "GPU-..": f"GPU-{rack:02}", "user0": f"user{rack}"}
    if name.startswith("job"):  # The simulator's ids end in three digits that number its queues.
        changes[r"00(\d)\b"] = rf"{rack:02}\1"
    if name == "id":
        changes["^.."] = f"{rack:02}"
    for pattern, replacement in changes.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return texts
