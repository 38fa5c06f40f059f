"""The fabrics, their ports and their checks; or one check; or one node over all checks."""

import streamlit as st

from rackpulse.app.pages.fabric.check import show_check
from rackpulse.app.pages.fabric.ports import show_ports
from rackpulse.app.pages.fabric.runs import show_last_run, show_runs
from rackpulse.app.pages.fabric.trend import show_trend

if prefix := st.query_params.get("check"):
    show_check(prefix)
elif node := st.query_params.get("node"):
    show_trend(node)
else:
    st.title("Fabric", anchor=False)
    show_last_run()
    ports = st.container()  # They come before the checks, and take longer.
    show_runs()
    with ports:
        show_ports()
