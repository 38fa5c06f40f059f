from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from rackpulse.model.actions import Action
from rackpulse.sinks.tables.actions import ActionLog, copy_to_table
from rackpulse.sinks.tables.schemas.catalogue import ACTIONS
from tests.support.samples import query


def note(text):
    return Action(ts=datetime.now(UTC), kind="repair", author="ada", reason=text, node="n1", rules=("a", "b"))


def test_writers_at_once_each_get_a_number_of_their_own(any_store):
    with ThreadPoolExecutor(4) as threads:
        added = list(threads.map(lambda n: ActionLog(any_store.storage).add(note(str(n))), range(12)))
    assert sorted(one.number for one in added) == list(range(1, 13))
    assert set(ActionLog(any_store.storage).read().all) == set(added)


def test_the_view_has_each_action_once_whether_or_not_it_was_copied(any_store):
    log = ActionLog(any_store.storage)
    log.add(note("it's copied"))
    for _ in range(2):
        copy_to_table(any_store.open_table(ACTIONS))
    log.add(note("it's new"))
    assert query(any_store, "select number, reason, rules from actions order by 1") == [
        (1, "it's copied", ["a", "b"]),
        (2, "it's new", ["a", "b"]),
    ]


def test_a_damaged_action_costs_only_itself(store, caplog):
    for text in "abc":
        ActionLog(store.storage).add(note(text))
    (store.folder / "actions/000000000002.json").write_text("{")
    log = ActionLog(store.storage)
    assert log.add(note("d")).number == 4
    assert [one.reason for one in log.read().all] == ["a", "c", "d"]
    assert "000000000002.json" in caplog.text
