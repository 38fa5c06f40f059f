"""Child processes that never outlive their parent."""

import ctypes

_PR_SET_PDEATHSIG = 1
_prctl = ctypes.CDLL(None).prctl


def end_with_parent(signal_number: int) -> None:
    """Call it in the child. The signal comes when the thread that started it ends."""
    _prctl(_PR_SET_PDEATHSIG, signal_number)
