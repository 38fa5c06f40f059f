"""A plain webhook, on which the other kinds of receiver build."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

import httpx

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage


class Webhook:
    """Gets each revision of an alert exactly as it is on the topic."""

    def address(self, configured: httpx.URL) -> httpx.URL:
        """Return the URL to post to, given the one in the settings."""
        return configured

    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post | None:
        """Return the post for a new revision, or None if it needs none.

        `delivered` is the last revision of the same alert that the receiver accepted.
        """
        alert, payload = message
        return Post(payload, {"Idempotency-Key": f"{quote(alert.id, safe='')}:{alert.revision}"})

    def refresh_posts(self, firing: list[Alert], now: datetime) -> Iterator[Post]:
        """Return the posts that keep these alerts firing, for a receiver at which alerts expire."""
        return iter(())
