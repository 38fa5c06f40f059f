"""A plain webhook, which gets each revision of an alert exactly as it is on the topic."""

from datetime import datetime
from urllib.parse import quote

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import AlertMessage
from rackpulse.sinks.notify.receiver import ReceiverApi


class Webhook(ReceiverApi):
    def post_for(self, message: AlertMessage, delivered: Alert | None, now: datetime) -> Post:
        alert, payload = message
        return Post(payload, {"Idempotency-Key": f"{quote(alert.id, safe='')}:{alert.revision}"})
