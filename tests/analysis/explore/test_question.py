import pytest

from rackpulse.analysis.explore.question import parse_question
from rackpulse.system.errors import RackpulseError


@pytest.mark.parametrize(
    ("asked", "problem"),
    [
        ({"metric": "gpu.util"}, "no metric 'gpu.util'. Perhaps: gpu.util_pct"),
        ({"metric": "gpu.state"}, "no metric"),
        ({"stat": "total"}, "has no stat='total'. Choose one of: mean, max, p5"),
        ({"metric": "cpu.load1", "by": "device"}, "has no by='device'"),
        ({"metric": "cpu.load1", "device": "0"}, "not measured by device"),
        ({"kind": "rdma"}, "has no kind='rdma'. Remove it"),
        ({"compare": "yes"}, "has no compare='yes'"),
        ({"run": "1"}, "needs a job"),
        ({"job": "7", "run": "²"}, "must be a number"),
        ({"user": "a\0b"}, "No user is called"),
        ({"on": "n[1-"}, "no hostlist"),
        ({"on": "n[1-2]*"}, "mixes a range"),
        ({"on": "n[1-99999999999]"}, "limit"),
    ],
)
def test_what_is_unknown_or_unsuitable_is_refused(asked, problem):
    with pytest.raises(RackpulseError, match=problem):
        parse_question({"metric": "gpu.util_pct"} | asked)
