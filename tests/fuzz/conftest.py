"""Each case has a seed of its own, so a failure comes back on every run and every machine.

FUZZ_SEED chooses other cases, and FUZZ_DEPTH how many times as many the tests marked `long` try.
"""

import os
import traceback

import pytest

from tests.fuzz.mutator import Mutator

_SEED = os.environ.get("FUZZ_SEED", "0")
_DEPTH = int(os.environ.get("FUZZ_DEPTH", "20"))


@pytest.fixture(params=[1, pytest.param(_DEPTH, marks=pytest.mark.long)], ids=["quick", "deep"])
def fuzz(request):
    def run(cases, make, read, refusal=()):
        """`read` must take what `make` gives, or raise `refusal`. Each other way to fail is told once."""
        failures, taken = {}, 0
        for number in range(cases * request.param):
            given = make(Mutator(f"{_SEED}/{request.node.name}/{number}"))
            try:
                read(given)
                taken += 1
            except refusal:
                pass
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                told = "".join([*traceback.format_list(frames[-4:]), repr(error)[:500]])
                place = type(error), frames[-1].filename, frames[-1].lineno
                failures.setdefault(place, f"Case {number}: {given!r:.1000}\n{told}")
        if failures:
            pytest.fail("\n\n".join(failures.values()), pytrace=False)
        assert taken, "every case was refused, so they may all have stopped at the first check"

    return run
