"""Follows each node's latest sample through the checkpoints, so that the stream needs no second reader."""

from rackpulse.processors.ingest.checkpoints import Checkpoints
from rackpulse.processors.ingest.summary import CheckpointSummary, LastSample


class LastSeen:
    def __init__(self, checkpoints: Checkpoints) -> None:
        self._checkpoints = checkpoints
        self.partitions: dict[str, CheckpointSummary] = {}
        """By partition id, the newest checkpoint that `read` has seen."""
        self._samples: dict[str, LastSample] = {}

    def read(self, now_us: int) -> dict[str, LastSample]:
        """Return each node's latest sample.

        A node that has moved is in several partitions. The sample that has changed since the last call
        counts. If several have, as on the first call, the one nearest to `now_us` counts.
        """
        newest = {key.id: found[0] for key, found in self._checkpoints.summaries().items() if found}
        changed: dict[str, LastSample] = {}
        for name, summary in newest.items():
            before = self.partitions[name].last_samples if name in self.partitions else {}
            for node, sample in summary.last_samples.items():
                rival = changed.get(node)
                is_nearer = not rival or abs(sample.ts_us - now_us) < abs(rival.ts_us - now_us)
                if sample != before.get(node) and is_nearer:
                    changed[node] = sample
        self.partitions |= newest
        self._samples = self._samples | changed
        return self._samples
