"""The time axis of charts. Vega knows only UTC and the browser's zone, so the ticks are labelled here."""

import json
from datetime import datetime, timedelta

import altair as alt
import pandas as pd

from rackpulse.presentation.periods import format_time, reader_zone

WHEN = alt.Tooltip("when:N", title="Time")
_MAX_TICKS = 8
_STEPS = [
    *(f"{seconds}s" for seconds in (1, 5, 15, 30)),
    *(f"{minutes}min" for minutes in (1, 2, 5, 10, 15, 30)),
    *(f"{hours}h" for hours in (1, 2, 3, 6, 12, 24, 2 * 24, 4 * 24, 7 * 24, 14 * 24)),
]


def time_axis(since: datetime, until: datetime) -> alt.X:
    labels = ticks(since, until)
    by_ms = json.dumps({round(moment.timestamp() * 1000): label for moment, label in labels.items()})
    # Streamlit's Vega would take a number for a year.
    values = [moment.isoformat() for moment in labels]
    axis = alt.Axis(values=values, labelExpr=f"{by_ms}[+datum.value]", labelOverlap=True)
    return alt.X("ts:T", title=None, axis=axis).scale(
        type="utc", domain=[moment.isoformat(timespec="seconds") for moment in (since, until)]
    )


def when(times: pd.Series) -> pd.Series:
    """Format times for the tooltip `WHEN`, which reads them from a column named `when`."""
    return times.map({moment: format_time(moment) for moment in times.dropna().unique()})


def ticks(since: datetime, until: datetime) -> dict[datetime, str]:
    """Choose round times in the reader's zone, and label them."""
    first, last = (
        pd.Timestamp(moment).tz_convert(reader_zone()).tz_localize(None) for moment in (since, until)
    )
    least = (until - since) / _MAX_TICKS
    if step := next((step for step in _STEPS if pd.Timedelta(step) >= least), None):
        clock = pd.date_range(first.ceil(step), last, freq=step)
    else:
        clock = pd.date_range(first.ceil("D"), last, freq=f"{least // timedelta(days=31) + 1}MS")
    moments = clock.tz_localize(reader_zone(), ambiguous="NaT", nonexistent="NaT").dropna()
    return {one: _label(one) if step else f"{one:%b %Y}" for one in moments}


def _label(moment: datetime) -> str:
    return moment.strftime(
        "%H:%M:%S" if moment.second else "%H:%M" if moment.hour or moment.minute else "%b %d"
    )
