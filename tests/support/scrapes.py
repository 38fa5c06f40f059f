"""Reads what /metrics answers, with the parser of Prometheus's own client."""

from prometheus_client.parser import text_string_to_metric_families

from rackpulse.producers.metrics.exporter import Exporter
from tests.support.nvidia_node import Node


class Scrape:
    def __init__(self, text):
        self.text = text
        # Without the TYPE lines, the parser leaves the counters' names as they are.
        lines = "".join(line for line in text.splitlines(keepends=True) if not line.startswith("#"))
        self.series = [one for family in text_string_to_metric_families(lines) for one in family.samples]

    @property
    def types(self):
        return dict(line.split()[2:] for line in self.text.splitlines() if line.startswith("# TYPE"))

    def select(self, name, **labels):
        """A name in capitals is short for dcgm-exporter's."""
        name = f"DCGM_FI_{name}" if name.isupper() else name
        return [one for one in self.series if one.name == name and labels.items() <= one.labels.items()]

    def by(self, label, name, **labels):
        found = self.select(name, **labels)
        values = {one.labels.get(label): one.value for one in found}
        assert len(values) == len(found), found
        return values

    def value(self, name, **labels):
        """None if there is no such series."""
        return self.by(None, name, **labels).get(None)


class ExportingNode(Node):
    """Hands each sample to an exporter, as the agent does."""

    def __init__(self, root, **settings):
        super().__init__(root, **settings)
        self.exporter = Exporter(self._sampler, self._settings.interval)

    def tick(self):
        self.exporter.note(sample := super().tick())
        return sample

    def scrape(self):
        return Scrape(self.exporter.scrape().decode())

    def scrape_until(self, condition):
        self.until(lambda _: condition(self.scrape()))
        return self.scrape()

    def settled(self):
        self.settle()
        return self.scrape()
