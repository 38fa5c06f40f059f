"""Is anything broken, how busy are we, and what is being wasted?"""

import streamlit as st

from rackpulse.app.pages.overview.headline import show_headline
from rackpulse.app.pages.overview.heat import show_heat
from rackpulse.app.pages.overview.waste import show_waste

if "node" in st.query_params:
    st.switch_page("node/page.py", query_params=st.query_params.to_dict())
st.title("Overview", anchor=False)
show_headline()
show_heat()
show_waste()
