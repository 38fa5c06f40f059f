"""The alerts, or one of them."""

import streamlit as st

from rackpulse.app.pages.alerts.detail import show_alert
from rackpulse.app.pages.alerts.listing import show_listing

if prefix := st.query_params.get("alert"):
    show_alert(prefix)
else:
    show_listing()
