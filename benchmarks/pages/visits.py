"""Runs a page as a visitor would who finds every cache empty."""

import os
import re
import time
from importlib.resources import files
from typing import NamedTuple

import click
import streamlit as st
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

from benchmarks.pages.addresses import Address
from benchmarks.pages.stopwatch import Stopwatch
from rackpulse.sinks.engine import reading_engine
from rackpulse.system.addresses import StoreAddress

_PATIENCE_S = 120


class Timing(NamedTuple):
    longest_s: float
    queries_s: float
    script_s: float


def visit(address: Address, data: StoreAddress, stopwatch: Stopwatch) -> Timing:
    os.environ["RACKPULSE_DATA"] = str(data)
    st.cache_data.clear()
    st.cache_resource.clear()
    reading_engine.cache_clear()
    app = AppTest.from_file(str(files("rackpulse.app.pages") / "main.py"), default_timeout=_PATIENCE_S)
    app._page_hash = calc_hash(address.route) if address.route else ""  # `switch_page` knows no routes.
    app.query_params = dict(address.parameters)
    stopwatch.stays_s.clear()
    started_s = time.perf_counter()
    app.run()
    timing = Timing(
        max(stopwatch.stays_s, default=0), sum(stopwatch.stays_s), time.perf_counter() - started_s
    )
    if fault := _fault(app, address, timing):
        raise click.ClickException(f"{address.label} {fault}")
    return timing


def _fault(app: AppTest, address: Address, timing: Timing) -> str | None:
    """A page that shows too little would be quick for the wrong reason."""
    if app.exception:
        return f"failed: {app.exception[0].value}\n" + "\n".join(app.exception[0].stack_trace)
    if app.warning:
        return f"warns: {app.warning[0].value}"
    drawn = b"".join(part.proto.SerializeToString() for part in app.main if part.proto is not None)
    if not re.search(address.shows.encode(), drawn):
        return f"shows nothing like {address.shows!r}"
    if (charts := len(app.get("vega_lite_chart"))) < address.charts:
        return f"has {charts} charts, and should have {address.charts} or more"
    return None if timing.queries_s else "read the store in a way that is not timed"
