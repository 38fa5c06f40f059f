"""The checks behind the findings. Each gives its evidence and a change to make, or None."""

Advice = tuple[str, str] | None
