"""Formats alerts for a plain webhook. The other kinds of receiver override parts of this."""

from collections.abc import Iterator
from datetime import datetime
from urllib.parse import quote

import httpx
import msgspec

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.site import Site


class Webhook:
    """Gets each revision of an alert as it is on the topic, with its `url` and `labels`."""

    def __init__(self, site: Site) -> None:
        self.site = site

    def address(self, configured: httpx.URL) -> httpx.URL:
        """Return the URL to post to, given the one in the settings."""
        return configured

    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post | None:
        """Return the post for a new revision, or None if it needs none.

        `delivered` is the last revision of the same alert that the receiver accepted.
        """
        alert, payload = message
        added = {"url": self.site.link(alert=alert.id), "labels": self.site.labels([alert])}
        body = msgspec.json.encode(msgspec.json.decode(payload, type=dict[str, msgspec.Raw]) | added)
        return Post(body, {"Idempotency-Key": f"{quote(alert.id, safe='')}:{alert.revision}"})

    def refresh_posts(self, firing: list[Alert], now: datetime) -> Iterator[Post]:
        """Return the posts that keep these alerts firing, for a receiver at which alerts expire."""
        return iter(())
