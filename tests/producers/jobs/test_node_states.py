from rackpulse.model import NodeStateRecord
from rackpulse.model.jobs.node_states import REPEAT_S
from rackpulse.producers.jobs.node_states import NodeStates


def test_a_state_is_sent_when_it_changes_and_all_are_sent_once_an_hour(clock):
    states = NodeStates()

    def sent(**by_node):
        records = {node: NodeStateRecord(node, state, state) for node, state in by_node.items()}
        return [(one.node, one.state, one.may_have_returned) for one in states.changes(records)]

    assert sent(a="idle", b="idle") == [("a", "idle", True), ("b", "idle", True)]
    assert sent(a="idle", b="idle") == []
    assert sent(a="idle", b="drained") == [("b", "drained", False)]
    assert sent(a="idle", b="idle") == [("b", "idle", True)]
    clock.ahead_s += REPEAT_S
    assert sent(a="idle", b="idle") == [("a", "idle", False), ("b", "idle", False)]
