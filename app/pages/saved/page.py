"""The Saved page: the viewer's pinned charts and queries, and the list of all that they have saved."""

import streamlit as st

from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.save_form import own_questions
from rackpulse.app.components.saved_questions import Listing
from rackpulse.app.components.store import current_access
from rackpulse.app.components.tables import Span, show_line, stopping_on_error
from rackpulse.app.pages.saved.entries import show_refusal
from rackpulse.app.pages.saved.listing import show_listing
from rackpulse.app.pages.saved.pinned import show_pinned


def show_saved(listing: Listing) -> None:
    for address in listing.damaged:
        show_line(Span(f"A saved question is left out, because {address} is damaged.", "warn"))
    show_refusal()
    if not listing.questions:
        st.info("Nothing is saved yet. Press **Save** on the Explore page, or below a query on the SQL page.")
        return
    labels = {"pinned": "Pinned", "all": "All saved"}
    default = "pinned" if listing.pinned else "all"
    tab = choose_segment(
        "Show", "tab", list(labels), labels.__getitem__, default, label_visibility="collapsed"
    )
    if tab == "all":
        show_listing(listing.questions)
    elif listing.pinned:
        show_pinned(listing.pinned)
    else:
        st.info("Nothing is pinned. Pin a chart or a query under **All saved**.")
    if not (viewer := current_access().viewer).subject:
        sharers = "logs in with the token" if viewer.name else "has not logged in"
        st.caption(f"These are shared with everyone who {sharers}.")


st.title("Saved", anchor=False)
with stopping_on_error("The saved questions cannot be read."):
    saved = own_questions().read()
show_saved(saved)
