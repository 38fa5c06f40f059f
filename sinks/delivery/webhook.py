"""A plain webhook gets each revision as the topic has it."""

from datetime import datetime
from urllib.parse import quote

from rackpulse.model import Alert
from rackpulse.sinks.delivery.dialect import Dialect
from rackpulse.sinks.delivery.endpoint import Post
from rackpulse.sinks.delivery.outbox import Message


class Webhook(Dialect):
    def tell(self, message: Message, told: Alert | None, now: datetime) -> Post:
        alert, payload = message
        return Post(payload, {"Idempotency-Key": f"{quote(alert.id, safe='')}:{alert.revision}"})
