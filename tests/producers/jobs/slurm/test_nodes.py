import pytest

from rackpulse.producers.jobs.slurm.nodes import SinfoCollector, SlurmNodes
from tests.support.trees import guarded, program

# It prints one node, with the separator that it is asked for.
SINFO = r"""for last; do :; done; between=${last##*:}
printf "%s$between" n1 "$STATE" 1700000000 'root(0)' "$REASON"; echo"""


@pytest.mark.parametrize(
    ("complete", "state"),
    [
        ("idle", "idle"),
        ("mixed+planned", "mixed"),
        ("allocated+drain", "draining"),
        ("idle+completing+drain", "draining"),
        ("idle+drain", "drained"),
        ("idle+drain+powered_down", "drained"),
        ("down+not_responding", "down"),
        ("idle+cloud+powered_down", "powered down"),
        ("idle+maintenance+reserved", "reserved"),
        ("future", "unknown"),
    ],
)
def test_states(tmp_path, monkeypatch, complete, state):
    program(tmp_path, monkeypatch, "sinfo", SINFO)
    monkeypatch.setenv("STATE", complete)
    monkeypatch.setenv("REASON", "fan | 3")
    [node] = SlurmNodes().read_states().values()
    assert (node.state, node.reason, node.reason_by, node.reason_us) == (
        state,
        "fan | 3",
        "root",
        17 * 10**14,
    )


@pytest.mark.parametrize("script", ["echo 'n1 idle'", "echo 'Unable to contact' >&2; exit 1"])
def test_an_answer_that_is_not_understood_is_no_state(tmp_path, monkeypatch, script):
    program(tmp_path, monkeypatch, "sinfo", script)
    with pytest.raises(OSError, match="sinfo"):
        SlurmNodes().read_states()


def test_the_collector_adds_the_states_to_the_sample(tmp_path, monkeypatch):
    program(tmp_path, monkeypatch, "sinfo", SINFO)
    monkeypatch.setenv("STATE", "idle+drain")
    monkeypatch.setenv("REASON", "fan")
    states = guarded(SinfoCollector, tmp_path, slurm=True).sample().node_states
    assert {(one.state, one.reason) for one in states} == {("drained", "fan")}
