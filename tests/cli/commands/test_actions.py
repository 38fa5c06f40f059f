import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.samples import query
from tests.support.stored_alerts import firing, store_alerts


@pytest.fixture
def act(store, run_here):
    store_alerts(store, firing("abcdef0123", "gpu_lost", severity="critical"))
    return lambda *words: run_here(*words, "--data", store.folder)


def test_each_action_is_kept_with_who_when_and_why(act, store, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ada")
    began = datetime.now(UTC)
    assert (
        "covers 1 firing alert"
        in act("silence", "add", "--nodes", "n[1-2]", "--for", "3h", "--reason", "a").stdout
    )
    [silence] = json.loads(act("silence", "list", "--format", "json").stdout)
    assert abs(datetime.fromisoformat(silence["until"]) - began - timedelta(hours=3)) < timedelta(minutes=1)
    act("silence", "remove", str(silence["id"]), "--reason", "b")
    act("ack", "abcdef01", "--reason", "c")
    act("repair", "n1", "--note", "d\x1b[2J")
    assert "No silence" in act("silence", "list").stdout
    stored = query(store, "select kind, reason[1], author[:7], ts from actions order by number")
    assert [row[:3] for row in stored] == [
        (kind, reason, "ada as ")
        for kind, reason in zip(["silence", "unsilence", "ack", "repair"], "abcd", strict=True)
    ]
    assert all(began <= row[3] <= datetime.now(UTC) for row in stored)
    listing = act("actions", "--node", "n1").stdout
    assert "Repaired" in listing and "Silenced" in listing and "\x1b" not in listing


@pytest.mark.parametrize(
    ("words", "why"),
    [
        (["silence", "add", "--reason", "x"], "needs nodes or a rule"),
        (["silence", "add", "--nodes", "n1", "--reason", " "], "a reason is needed"),
        (["silence", "add", "--rule", "gpu_lots", "--reason", "x"], "no rule 'gpu_lots'"),
        (["silence", "add", "--nodes", "n[1-", "--reason", "x"], "no hostlist"),
        (["silence", "add", "--nodes", "n1", "--for", "400d", "--reason", "x"], "and 366 days"),
        (["silence", "remove", "9"], "no silence 9"),
        (["ack", "ffffffff"], "ffffffff"),
        (["repair", "n[1-2]", "--note", "x"], "no node 'n2'"),
        (["repair", "n1", "--note", "x" * 501], "the limit is 500"),
        (["breaker", "reset"], "has not tripped"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_stored(act, store, words, why):
    result = act(*words)
    assert result.returncode == 1 and why in result.stderr
    assert query(store, "from actions") == []
