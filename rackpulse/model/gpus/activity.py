"""When a GPU counts as idle. Alert rules, job findings, efficiency and the example queries all use this."""

IDLE_GPU_PCT = 1
"""A GPU is idle while its utilisation is below this."""


def is_idle(util_pct: float | None, below_pct: float = IDLE_GPU_PCT) -> bool:
    """Whether a GPU was measured and found idle. One that was not measured is neither idle nor active."""
    return util_pct is not None and util_pct < below_pct


def is_active(util_pct: float | None) -> bool:
    """Whether a GPU was measured and found to be doing work."""
    return util_pct is not None and not is_idle(util_pct)
