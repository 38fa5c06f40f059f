"""The jobs, or one of them."""

import streamlit as st

from rackpulse.app.pages.jobs.detail import show_job
from rackpulse.app.pages.jobs.listing import show_jobs

if job_id := st.query_params.get("job"):
    show_job(job_id, st.query_params.get("run"))
else:
    show_jobs()
