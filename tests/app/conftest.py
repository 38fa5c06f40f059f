from contextlib import contextmanager

import pytest
import streamlit as st
from playwright.sync_api import expect, sync_playwright

from tests.support.explored import explored_store
from tests.support.programs import Programs, find_chromium
from tools.local_kafka import free_port

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-software-rasterizer",
]


@pytest.fixture
def page():
    chromium = find_chromium()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)
        expect.set_options(timeout=60_000)
        # The window is tall enough to hold any page. Drawing it at a quarter of its size saves much time.
        yield browser.new_page(
            timezone_id="Asia/Kathmandu",
            viewport={"width": 1400, "height": 9000},
            device_scale_factor=0.25,
            reduced_motion="reduce",
        )
        browser.close()


@pytest.fixture
def served(store, monkeypatch):
    """The store, as the one that `visit` shows."""
    monkeypatch.setenv("RACKPULSE_DATA", str(store.folder))
    st.cache_resource.clear()
    return store


@contextmanager
def serving(store, programs):
    port = free_port()
    dashboard = programs.rackpulse("dashboard", "--data", store.folder, "--port", port, "--no-login")
    dashboard.address = f"http://127.0.0.1:{port}"
    dashboard.wait_for(f"Dashboard: {dashboard.address}")
    yield dashboard
    dashboard.interrupt()


@pytest.fixture
def dashboard(store, programs):
    with serving(store, programs) as dashboard:
        yield dashboard


@pytest.fixture(scope="session")
def explored_dashboard(tmp_path_factory):
    """The address of one server over `explored_store`, for all tests that only read."""
    store = explored_store(tmp_path_factory.getbasetemp())
    with Programs(tmp_path_factory.mktemp("dashboard")) as programs, serving(store, programs) as dashboard:
        yield dashboard.address
