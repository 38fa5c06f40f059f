"""The time picker. Its range and zone are kept in the URL, and are written as on the command line."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

import streamlit as st

from rackpulse.app.components.controls import text_field
from rackpulse.app.components.tables import stopping_on_error
from rackpulse.app.components.url import change_url, control_key, sync_url
from rackpulse.presentation.periods import (
    format_iso_time,
    format_period,
    is_span,
    parse_period,
    reader_zone,
    set_reader_zone,
)
from rackpulse.system.errors import RackpulseError

NOW, ALL_TIME = "Now", "All time"
"""The default ranges of pages that do not default to a span such as 24h."""
_SPANS = {
    "5m": "5 min",
    "15m": "15 min",
    "1h": "1 h",
    "6h": "6 h",
    "24h": "24 h",
    "7d": "7 days",
    "30d": "30 days",
    "90d": "90 days",
}
_UNREADABLE = "Unreadable period"
Bounds = tuple[datetime, datetime]


def show_picker(default: str | None, imported: Bounds | None = None) -> None:
    """Show the picker. `default` is the page's range if none is chosen, or None if the page has no range.

    `imported` replaces the default where the page has only imported data, which is seldom recent.
    """
    st.session_state["default range"], st.session_state["imported range"] = default, imported
    zone = reader_zone().key
    label = f"{_range_label(default)} · {zone}" if default else zone
    with st.popover(label.replace("_", " "), icon=":material/schedule:", key="period"):
        if default:
            _show_shortcuts(default)
        else:
            st.caption("This page has no range to choose. The one below is kept for the others.")
        with st.container(horizontal=True):
            text_field("From", "since", placeholder="2026-03-01T14:00", width=200)
            text_field("Until", "until", placeholder="now", width=200)
        st.caption("A span before now, such as 90m or 2d, or a date and time in the zone below.")
        zones = list(dict.fromkeys(["UTC", *{st.context.timezone} & _zones(), *sorted(_zones())]))
        st.selectbox("Time zone", zones, zones.index(zone), key=control_key("tz", zone))


def load_choices() -> None:
    """Update the URL's parameters and the zone. Callbacks and refreshes must, as they run without main.py."""
    sync_url()
    use_chosen_zone()


def use_chosen_zone() -> bool:
    """Show times in the chosen zone for the rest of this run. Return False if the zone is unknown."""
    return use_zone(_parameter("tz"))


def use_zone(name: str) -> bool:
    name = name.strip() or "UTC"
    set_reader_zone(ZoneInfo(name if name in _zones() else "UTC"))
    return name in _zones()


def chosen_period(now: datetime) -> tuple[datetime | None, datetime | None]:
    """Return the chosen range, with None for an open end. If it is invalid, say so and stop the page."""
    with stopping_on_error("The period cannot be read."):
        return _parse_range(now)


def chosen_bounds(now: datetime) -> Bounds:
    """Return both ends of the chosen range, on a page whose default range is a span such as 24h."""
    since, until = chosen_period(now)
    assert since
    return since, until or now


def set_period(since: datetime, until: datetime) -> None:
    """Choose a range from a callback."""
    load_choices()
    change_url(since=format_iso_time(since), until=format_iso_time(until))


def _parameter(key: str) -> str:
    return st.query_params.get(key, "").strip()


def parse_range(start: str, end: str, default: str, now: datetime) -> tuple[datetime | None, datetime | None]:
    """Parse the values of `since` and `until`. Without a start, the range is as long as `default`."""
    since, until = parse_period(start, None if end.lower() == "now" else end, now)
    if not since and default in _SPANS:
        since, _ = parse_period(default, None, until or now)
    return since, until


def range_label(start: str, end: str, default: str, now: datetime) -> str:
    since, until = parse_range(start, end, default, now)
    if not until and is_span(span := start or default):
        return f"Last {_SPANS.get(span, span)}"
    return format_period(since, until) if since or until else default


def range_of_imports() -> Bounds | None:
    """Return the time of the imports, if the page shows that because no range is chosen."""
    is_chosen = _parameter("since") or _parameter("until").lower() not in ("", "now")
    return None if is_chosen else st.session_state.get("imported range")


def _parse_range(now: datetime) -> tuple[datetime | None, datetime | None]:
    default = st.session_state.get("default range", "")
    return range_of_imports() or parse_range(_parameter("since"), _parameter("until"), default, now)


def _range_label(default: str) -> str:
    if imported := range_of_imports():
        return format_period(*imported)
    try:
        return range_label(_parameter("since"), _parameter("until"), default, datetime.now(UTC))
    except RackpulseError:
        return _UNREADABLE


def _show_shortcuts(default: str) -> None:
    with st.container(horizontal=True, gap="xsmall", width=420):
        if (is_imported := st.session_state["imported range"]) or default not in _SPANS:
            label = "All imported" if is_imported else default
            st.button(label, on_click=change_url, kwargs={"since": "", "until": ""})
        for span, label in _SPANS.items():
            st.button(label, on_click=change_url, kwargs={"since": span, "until": ""})
    is_unbounded = _range_label(default) in (NOW, ALL_TIME, _UNREADABLE)
    with st.container(horizontal=True, gap="small"):
        for label, icon, steps in [
            ("Earlier", ":material/chevron_left:", (-1, -1)),
            ("Later", ":material/chevron_right:", (1, 1)),
            ("Wider", ":material/zoom_out:", (-0.5, 0.5)),
            ("Fix for a link", ":material/push_pin:", (0, 0)),
        ]:
            st.button(label, icon=icon, on_click=_move, args=steps, disabled=is_unbounded, type="tertiary")


def _move(since_spans: float, until_spans: float) -> None:
    """Move each end of the range by a multiple of the range's length, but never into the future."""
    load_choices()
    now = datetime.now(UTC)
    since, until = _parse_range(now)
    if since:
        span = (until or now) - since
        since, until = since + span * since_spans, (until or now) + span * until_spans
        ahead = until - min(until, now) if until_spans else timedelta()
        set_period(since - ahead, until - ahead)


@cache
def _zones() -> set[str]:
    return available_timezones() - {"localtime", "Factory"}
