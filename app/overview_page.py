"""Is anything broken, how busy are we, and what is being wasted?"""

import streamlit as st

from rackpulse.app.overview.headline import show_headline
from rackpulse.app.overview.heat import show_heat
from rackpulse.app.overview.waste import show_waste

if "node" in st.query_params:
    st.switch_page("node_page.py", query_params=st.query_params.to_dict())
st.title("Overview", anchor=False)
show_headline()
show_heat()
show_waste()
