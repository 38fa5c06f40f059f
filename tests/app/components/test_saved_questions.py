import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from unittest.mock import patch

import pytest

from rackpulse.app.auth.viewer import Viewer
from rackpulse.app.components import saved_questions
from rackpulse.app.components.saved_questions import MAX_PINNED, SavedQuestions
from rackpulse.sinks.storage.folder import FolderStorage
from rackpulse.sinks.tables.actions import ActionLog
from rackpulse.system.errors import RackpulseError
from tests.support.pages import AWKWARD_NAME
from tests.support.s3_proxy import refusal

ADA = Viewer("ada", True, "ada@hpc.test")
QUERY = {"q": ["select 1"]}


def names(saved):
    return [one.name for one in saved.read().questions]


@contextmanager
def failing_writes(store, number):
    """The tests may run as root, whom permissions do not stop."""
    put = FolderStorage.put

    def put_outside(storage, key, content):
        if storage == store.storage:
            raise OSError(number, os.strerror(number))
        put(storage, key, content)

    with patch.object(FolderStorage, "put", put_outside):
        yield


def test_another_machine_finds_what_was_saved_renamed_pinned_and_deleted(any_store, tmp_path, monkeypatch):
    saved = SavedQuestions(any_store.data, ADA)
    first, second, third = (saved.save(name, "sql", QUERY) for name in ("n10", "n9", "gone"))
    saved.pin(first.id)
    saved.pin(second.id)
    saved.rename(second.id, "N2")
    saved.delete(third.id)

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another"))
    listing = SavedQuestions(any_store.data, ADA).read()
    assert [(one.name, one.link) for one in listing.questions] == [
        ("N2", "sql?q=select+1"),
        ("n10", "sql?q=select+1"),
    ]
    assert [one.name for one in listing.pinned] == ["n10", "N2"]
    assert not ActionLog(any_store.storage).read().all


def test_each_account_has_its_own_and_the_holders_of_a_token_share_theirs(store):
    viewers = [ADA, Viewer("token"), Viewer("../ada"), Viewer(None, True, "shared token"), Viewer()]
    own = [SavedQuestions(store.data, one).save(str(n), "sql", QUERY) for n, one in enumerate(viewers)]
    assert [names(SavedQuestions(store.data, one)) for one in viewers] == [["0"], ["1"], ["2"], ["3"], ["4"]]
    assert names(SavedQuestions(store.data, Viewer(name="shared token"))) == ["3"]

    other = SavedQuestions(store.data, viewers[1])
    other.delete(own[0].id)
    with pytest.raises(RackpulseError, match="has been deleted"):
        other.rename(own[0].id, "mine")
    assert names(SavedQuestions(store.data, Viewer("ada", True, "new-address@hpc.test"))) == ["0"]


def test_tabs_that_act_at_once_lose_nothing_and_a_name_goes_to_one_of_them(any_store):
    def tab():
        return SavedQuestions(any_store.data, ADA)

    def save(number):
        with suppress(RackpulseError):
            return tab().save(f"q{number // 2}", "sql", {"q": [f"select {number}"]})

    with ThreadPoolExecutor(8) as threads:
        accepted = list(filter(None, threads.map(save, range(8))))
        assert tab().read().questions == accepted and len(accepted) == 4
        changes = [threads.submit(tab().pin, one.id) for one in accepted]
        changes += [threads.submit(tab().rename, one.id, f"new {one.name}") for one in accepted]
    assert not any(one.exception() for one in changes)
    assert sorted(one.name for one in tab().read().pinned) == [f"new q{number}" for number in range(4)]


def test_a_name_is_replaced_only_on_request_and_keeps_its_pin(store):
    saved = SavedQuestions(store.data, ADA)
    hot, cold = saved.save("Hot", "sql", QUERY, pin=True), saved.save("Cold", "sql", QUERY)
    with pytest.raises(RackpulseError, match="“Hot” is taken"):
        saved.save(" hot ", "explore", {})
    with pytest.raises(RackpulseError, match="“Hot” is taken"):
        saved.rename(cold.id, "HOT")
    saved.rename(cold.id, "COLD")
    saved.save("hot", "explore", {"metric": ["gpu.temp_c"]}, may_replace=True)
    assert names(saved) == ["COLD", "hot"]
    assert [(one.id, one.link) for one in saved.read().pinned] == [(hot.id, "explore?metric=gpu.temp_c")]


@pytest.mark.parametrize("name", [AWKWARD_NAME, "../../store.json", ".", "温度 👩‍🔬", "x" * 80])
def test_any_name_is_only_text(store, name):
    saved = SavedQuestions(store.data, ADA)
    question = saved.save(name, "sql", QUERY)
    assert names(saved) == [name]
    assert [file.name for file in store.folder.glob("actions/*/*/*")] == [f"{question.id}.json"]


@pytest.mark.parametrize(
    ("name", "query", "cause"),
    [
        (" \n", "", "needs a name"),
        ("x" * 81, "", "at most 80"),
        ("a\0", "", "control"),
        ("\ud800", "", "control"),
        ("long", "x" * 60_000, "longer than"),
    ],
    ids=range(5),
)
def test_what_cannot_be_saved_is_refused_with_its_cause(store, name, query, cause):
    with pytest.raises(RackpulseError, match=cause):
        SavedQuestions(store.data, ADA).save(name, "sql", {"q": [query]})


def test_the_numbers_of_questions_and_of_pins_are_limited(store, monkeypatch):
    monkeypatch.setattr(saved_questions, "MAX_QUESTIONS", MAX_PINNED + 1)
    saved = SavedQuestions(store.data, ADA)
    pinned = [saved.save(str(number), "sql", QUERY, pin=True) for number in range(MAX_PINNED)]
    last = saved.save("last", "sql", QUERY)
    with pytest.raises(RackpulseError, match="unpin one first"):
        saved.pin(last.id)
    with pytest.raises(RackpulseError, match="delete one first"):
        saved.save("more", "sql", QUERY)
    saved.save("0", "sql", QUERY, pin=True, may_replace=True)
    saved.unpin(pinned[1].id)
    saved.pin(last.id)
    assert saved.read().pinned[-1].name == "last"


@pytest.mark.parametrize("number", [errno.EROFS, errno.EACCES])
def test_a_read_only_store_leaves_them_in_the_state_folder_where_they_stay_usable(store, tmp_path, number):
    with failing_writes(store, number):
        early = SavedQuestions(store.data, ADA).save("early", "sql", QUERY)
        SavedQuestions(store.data, ADA).pin(early.id)
    assert not list((store.folder / "actions").iterdir())

    saved = SavedQuestions(store.folder.rename(tmp_path / "moved"), ADA)
    saved.save("late", "sql", QUERY)
    saved.rename(early.id, "first")
    assert names(saved) == ["first", "late"] and saved.read().pinned[0].id == early.id
    saved.delete(early.id)
    assert names(saved) == ["late"]


def test_a_key_that_may_only_read_uses_the_state_folder_and_another_failure_does_not(proxy, bucket_store):
    saved = SavedQuestions(bucket_store.data, ADA)
    proxy.fail("PUT .*saved", refusal(400, "QuotaExceeded"))
    with pytest.raises(RackpulseError, match="QuotaExceeded"):
        saved.save("refused", "sql", QUERY)
    proxy.fail("PUT .*saved", refusal(403, "AccessDenied"))
    saved.save("kept", "sql", QUERY)
    assert names(SavedQuestions(bucket_store.data, ADA)) == ["kept"]
    assert not bucket_store.storage.list("actions")


def test_a_full_disk_or_no_place_to_write_is_an_error(store, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    saved = SavedQuestions(store.data, ADA)
    saved.save("kept", "sql", QUERY)
    for number, cause in [(errno.ENOSPC, "No space left"), (errno.EROFS, "cannot write the saved questions")]:
        with failing_writes(store, number), pytest.raises(RackpulseError, match=cause):
            saved.save("lost", "sql", QUERY)
    assert names(saved) == ["kept"]
    with pytest.raises(RackpulseError, match="no store"):
        SavedQuestions(tmp_path / "absent", ADA)


def test_the_stored_format_opens_with_unknown_fields_and_a_damaged_file_spoils_no_other(store):
    folder = store.folder / "actions/saved/token"
    folder.mkdir(parents=True)
    stored = {"id": "a" * 32, "name": "Heat", "route": "sql", "parameters": {"y": ["a", "b"]}, "later": 1}
    (folder / f"{'a' * 32}.json").write_text(json.dumps(stored | {"pinned_at": "2026-03-01T12:00:00Z"}))
    damaged = {"b.json": "{", "c.json": "", "d.json": json.dumps(stored | {"route": "javascript:x"})}
    for name, content in damaged.items():
        (folder / name).write_text(content)
    listing = SavedQuestions(store.data, Viewer(name="shared token")).read()
    assert [one.link for one in listing.pinned] == ["sql?y=a&y=b"]
    assert sorted(listing.damaged) == [str(folder / name) for name in damaged]
