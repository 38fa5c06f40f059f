import pytest

from tests.support.explored import ask
from tests.support.samples import at


@pytest.mark.parametrize(
    ("since_s", "asked", "reason", "period_s"),
    [
        (0, {"metric": "lustre.read_bytes"}, "No node has ever reported", None),
        (0, {"on": "n[7-9]"}, "These have: n[1-2,5-6]", None),
        (0, {"on": "n1", "device": "7"}, "These have: GPU 0 and GPU 1", None),
        (0, {"job": "99"}, "knows no job 99", None),
        (0, {"job": "30"}, "scheduler had it on far[1-2]", None),
        (0, {"user": "zed"}, "These users had jobs: ann, bob, cy, dee and eve", None),
        (0, {"job": "7", "device": "1"}, "belongs to a matching job", None),
        (0, {"metric": "cpu.cores", "user": "ann", "on": "n3"}, "for a whole window", None),
        (7200, {"job": "7"}, "outside job 7", (0, 150)),
        (7200, {"on": "n1"}, "The last samples before", (0, 3600)),
        (-7200, {"on": "n1"}, "The first samples after", (0, 3600)),
    ],
)
def test_no_rows_says_why_and_where_to_look(views, since_s, asked, reason, period_s):
    absence = ask(views, since_s, since_s + 3600, **asked).absence
    assert reason in absence.reason
    assert absence.period == (period_s and tuple(map(at, period_s)))
