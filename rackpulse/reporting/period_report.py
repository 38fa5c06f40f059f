"""A period's review as one HTML file, which has no script and loads nothing."""

from datetime import datetime

from rackpulse.analysis.review import layouts
from rackpulse.analysis.review.figures import Review
from rackpulse.config.rates import Rates
from rackpulse.presentation.periods import format_period, format_time
from rackpulse.reporting.rendering import render


def report_html(review: Review, rates: Rates, title: str, now: datetime) -> str:
    return render(
        "report.html",
        title=title,
        period=format_period(*review.now.period),
        period_before=format_period(*review.before.period),
        warnings=list(layouts.warnings(review)),
        headline=layouts.headline(review),
        sections=layouts.sections(review, rates),
        made_at=format_time(now),
    )
