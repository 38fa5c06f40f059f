import json
import re
from pathlib import Path

import pytest
from streamlit.testing.v1 import AppTest

from rackpulse import app
from rackpulse.app.components.store import current_access


def page_with_two_caches():
    import streamlit as st

    from rackpulse.app.components import store

    @store.cached_per_viewer()
    def read(word):
        st.session_state["reads"] += 1
        return f"{word} for {store.current_access().viewer.subject}"

    @store.cached_per_viewer()
    def read_another(word):
        return word.upper()

    st.session_state["reads"] = 0
    st.text(f"{read('jobs')}, {read('nodes')}, {read_another('jobs')}")


def test_a_cache_serves_only_the_viewer_for_whom_it_was_filled(served, monkeypatch):
    def visit(subject):
        monkeypatch.setattr("streamlit.user", {"rackpulse_viewer": f'{{"subject": "{subject}"}}'})
        page = AppTest.from_function(page_with_two_caches, default_timeout=60).run()
        return page.text[0].value, page.session_state["reads"]

    assert [visit("ada"), visit("kim"), visit("ada")] == [
        ("jobs for ada, nodes for ada, JOBS", 2),
        ("jobs for kim, nodes for kim, JOBS", 2),
        ("jobs for ada, nodes for ada, JOBS", 0),
    ]


def test_a_cache_is_not_kept_when_a_viewers_role_or_accounts_change(served, monkeypatch):
    for changed in [{}, {"role": "lead", "accounts": ["a"]}, {"role": "lead", "accounts": ["b"]}]:
        monkeypatch.setattr("streamlit.user", {"rackpulse_viewer": json.dumps({"subject": "ada"} | changed)})
        assert (
            AppTest.from_function(page_with_two_caches, default_timeout=60).run().session_state["reads"] == 2
        )


def test_outside_a_page_there_is_no_viewer_to_read_for():
    with pytest.raises(RuntimeError, match="viewer"):
        current_access()


def test_no_page_reads_or_caches_the_store_without_a_viewer():
    bypass = re.compile(r"\b(connect_views|opened_views|Store)\(|import .*\brun_query\b|\bst\.cache_")
    folder = Path(app.__file__).parent
    found = [file.relative_to(folder) for file in folder.rglob("*.py") if bypass.search(file.read_text())]
    assert found == [Path("components/store.py")]
