"""The checks behind a job's findings. Each returns its advice, or None if it finds nothing."""

from typing import NamedTuple


class Advice(NamedTuple):
    evidence: str
    change: str
    """What to do. No punctuation touches an sbatch option in it, so that the option is easy to copy."""
    options: tuple[str, ...] = ()
    """The sbatch options that make the change, such as `--mem=54G`."""
