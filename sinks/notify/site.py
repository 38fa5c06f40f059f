"""What notify adds to an alert from the site's settings: its nodes' labels, and the link to its page."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache, partial
from urllib.parse import urlencode

from rackpulse.config.alerts import Receiver
from rackpulse.config.labels import labels_of, shared_labels
from rackpulse.config.mail import MailSettings
from rackpulse.model import Alert


class Site:
    def __init__(
        self,
        dashboard_url: str,
        labels: Mapping[str, Mapping[str, str]] = {},
        mail: MailSettings | None = None,
    ) -> None:
        self.mail = mail or MailSettings()
        self._url, self._labels_of = dashboard_url, lru_cache(maxsize=2**17)(partial(labels_of, labels))
        self._labels_of("")  # This raises for a bad hostlist.

    def link(self, **parameters: str) -> str:
        return f"{self._url}/alerts?{urlencode(parameters)}"

    def labels(self, alerts: Sequence[Alert]) -> dict[str, str]:
        """Return the labels that all of the alerts' nodes share."""
        return shared_labels([self._labels_of(node) for alert in alerts for node in alert.nodes or [""]])

    def is_for(self, receiver: Receiver, alert: Alert) -> bool:
        def has_labels(node: str) -> bool:
            labels = self._labels_of(node)
            return all(
                name in labels and _matches(labels[name], values) for name, values in receiver.labels.items()
            )

        return _matches(alert.rule, receiver.rules) and any(map(has_labels, alert.nodes or [""]))


def _matches(text: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(text, pattern) for pattern in patterns)
