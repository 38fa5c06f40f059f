"""The script that Streamlit runs: the frame around the pages."""

import streamlit as st

from rackpulse.app.tables import STYLE

st.set_page_config(page_title="rackpulse", layout="wide")
st.html(STYLE)
pages = [
    st.Page("nodes_page.py", title="Nodes", default=True),
    st.Page("node_page.py", title="Node", url_path="node"),
    st.Page("alerts_page.py", title="Alerts", url_path="alerts"),
    st.Page("fabric_page.py", title="Fabric", url_path="fabric"),
    st.Page("efficiency_page.py", title="Efficiency", url_path="efficiency"),
    st.Page("jobs_page.py", title="Jobs", url_path="jobs"),
]
st.navigation(pages, position="top").run()
