"""A period's review as one HTML file, which has no script and loads nothing."""

from datetime import datetime

from rackpulse.analysis.review import layouts
from rackpulse.analysis.review.figures import Review
from rackpulse.config.rates import Rates
from rackpulse.presentation.periods import format_period, format_time
from rackpulse.reporting.rendering import render


def report_html(found: Review, rates: Rates, title: str, now: datetime) -> str:
    return render(
        "report.html",
        title=title,
        period=format_period(*found.now.span),
        period_before=format_period(*found.before.span),
        warnings=list(layouts.warnings(found)),
        headline=layouts.headline(found),
        sections=layouts.sections(found, rates),
        made_at=format_time(now),
    )
