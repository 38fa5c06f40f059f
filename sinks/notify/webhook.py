"""A plain webhook gets each revision as the topic has it."""

from datetime import datetime
from urllib.parse import quote

from rackpulse.model import Alert
from rackpulse.sinks.notify.endpoint import Post
from rackpulse.sinks.notify.outbox import Message
from rackpulse.sinks.notify.receiver import Dialect


class Webhook(Dialect):
    def tell(self, message: Message, told: Alert | None, now: datetime) -> Post:
        alert, payload = message
        return Post(payload, {"Idempotency-Key": f"{quote(alert.id, safe='')}:{alert.revision}"})
