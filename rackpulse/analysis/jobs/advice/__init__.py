"""The checks behind the findings. Each gives its advice, or None."""

from typing import NamedTuple


class Advice(NamedTuple):
    evidence: str
    change: str
    """No punctuation touches an option in it, so that one can be copied from there too."""
    options: tuple[str, ...] = ()
    """Those of sbatch that make the change, as `--mem=54G`."""
