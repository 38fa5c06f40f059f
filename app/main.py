"""The script that Streamlit runs: the frame around the pages."""

import streamlit as st

st.set_page_config(page_title="rackpulse", layout="wide")
st.navigation([st.Page("nodes_page.py", title="rackpulse", default=True)]).run()
