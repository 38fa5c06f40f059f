from rackpulse.model import NodeStateRecord
from tests.support.samples import sample


def silent(alerts):
    return [(one.node, one.state) for one in alerts if one.rule == "node_silent"]


def poll(site, second, *state):
    site.send(sample(second, "n0", spool_id="", node_states=[NodeStateRecord("n1", *state)]))


def test_a_node_that_slurm_has_powered_down_is_not_silent_until_it_should_be_back(site):
    others = [f"n{number}" for number in (0, *range(3, 9))]
    site.run([0], "n1", "n2", *others)
    poll(site, 1, "drained", "idle+drain+powered_down")
    assert silent(site.run(range(10, 400, 60), *others)) == [("n2", "firing")]
    poll(site, 400, "idle", "idle")
    assert silent(site.run([410], *others)) == []
    assert silent(site.run(range(470, 1400, 80), *others))[-1] == ("n1", "firing")
