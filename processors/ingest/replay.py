"""Stores the dead letters that have become readable, as after an upgrade, exactly once.

A letter is in order if no later sample of its node has been stored. It goes through the partition's own
state, and gives the rows that it would have given the first time. Any other letter is late: a later sample's
increases already include its growth, so it is stored without its counters. The tables track each kind as a
partition of its own, with the letters' original offsets.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from rackpulse.model import BadMessageError, DeadLetter, Sample, decode_dead_letter, decode_samples, encode
from rackpulse.model.catalogue import FAMILIES
from rackpulse.model.metrics import Counter
from rackpulse.processors.ingest.checkpoints import PartitionState
from rackpulse.processors.ingest.partition import PartitionProcessor
from rackpulse.processors.ingest.sequences import NodeSequences
from rackpulse.sinks.engine import connect_in_memory
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.schemas.catalogue import RECEIPTS
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.views.files import listing
from rackpulse.sinks.views.scans import scan_files
from rackpulse.stream.interface import Partition, Record
from rackpulse.system.logs import log

Receipts = dict[tuple[str, str], list[tuple[int, int]]]
"""By node and spool, the stored ranges in order: each one's first number, and the highest number so far."""
_Records = dict[PartitionProcessor, list[Record]]
_PROGRESS_EVERY = 100_000


def read_receipts(store: Store) -> Receipts:
    """This fails on a damaged file, since without its receipts we would store samples twice."""
    files = take_snapshot(store.storage, RECEIPTS).files()
    query = f"""SELECT node, spool_id, first_sequence,
            max(max(revision)) OVER (PARTITION BY node, spool_id ORDER BY first_sequence)
        FROM {scan_files(listing(files), RECEIPTS.schema)}
        GROUP BY node, spool_id, first_sequence ORDER BY first_sequence"""
    receipts = defaultdict(list)
    with store.attach(connect_in_memory()) as connection:
        for node, spool_id, first, last in connection.execute(query).fetchall():
            receipts[node, spool_id].append((first, last))
    return receipts


class _PartitionReplay:
    def __init__(self, owner: PartitionProcessor) -> None:
        self.owner = owner
        (stream, number), state = owner.partition, owner.state
        # This shallow copy shares the owner's nodes and baselines, but has offsets of its own.
        shared = replace(state, needed_offsets={})
        self.in_order = PartitionProcessor(Partition(f"{stream}.replay-{state.replays}", number), shared, 0)
        late = Partition(f"{stream}.late-{state.replays}", number)
        self.late = PartitionProcessor(late, PartitionState(), 0)
        self.offsets_left = range(max(state.offset, owner.furthest_stored))
        """The offsets still to replay. The stream itself will deliver the later ones."""


class Replay:
    def __init__(self, owners: Sequence[PartitionProcessor], receipts: Receipts) -> None:
        self._partitions = {owner.partition: _PartitionReplay(owner) for owner in owners}
        self._receipts = receipts
        self._read = self._readable = 0

    @property
    def processors(self) -> list[PartitionProcessor]:
        return [processor for one in self._partitions.values() for processor in (one.in_order, one.late)]

    def sort(self, letters: Sequence[bytes | None]) -> tuple[_Records, _Records]:
        """Return the records that are in order and the late ones, without any stored or unreadable."""
        in_order: _Records = defaultdict(list)
        late: _Records = defaultdict(list)
        for letter in letters:
            self._read += 1
            if self._read % _PROGRESS_EVERY == 0:
                log.info("Read %d dead letters so far", self._read)
            with suppress(BadMessageError):
                self._sort_one(decode_dead_letter(letter), in_order, late)
        for processor, records in (in_order | late).items():
            processor.state.offset = records[0].offset  # Or the skipped offsets would count as expired.
            self._readable += len(records)
        return in_order, late

    def end(self) -> None:
        for one in self._partitions.values():
            one.owner.finish_replay()
        log.info("Read %d dead letters again, and stored %d samples", self._read, self._readable)

    def _sort_one(self, letter: DeadLetter, in_order: _Records, late: _Records) -> None:
        replay = self._partitions.get(Partition(letter.stream, letter.partition))
        if not replay or letter.offset not in replay.offsets_left:
            return
        replay.offsets_left = range(letter.offset + 1, replay.offsets_left.stop)
        node_states = replay.owner.state.sequences
        for sample in decode_samples(letter.payload):
            # Without a sequence number, each replay would store it again.
            if not sample.spool_id and not sample.check:
                return
            node = node_states.get(sample.node)
            if node and _has_later_sample(node, letter.offset, sample):
                if not self._has_receipt(sample):
                    late[replay.late].append(Record(letter.offset, encode(_without_counters(sample))))
            # A known node's sequence numbers decide what is new, so that after a crash they catch up too.
            elif node or not self._has_receipt(sample):
                in_order[replay.in_order].append(Record(letter.offset, encode(sample)))
                replay.owner.has_changed = True

    def _has_receipt(self, sample: Sample) -> bool:
        runs = self._receipts.get((sample.node, sample.spool_id), [])
        earlier = bisect_right(runs, sample.sequence, key=lambda run: run[0])
        return earlier > 0 and sample.sequence <= runs[earlier - 1][1]


def _has_later_sample(node: NodeSequences, offset: int, sample: Sample) -> bool:
    """Compare offsets, or times if the checkpoint is from release 1, which has no `last_offset`."""
    return node.last_offset > offset if node.last_offset else node.last_ts_us > sample.ts_us


def _without_counters(sample: Sample) -> Sample:
    for family in FAMILIES:
        for reading in getattr(sample, family.name):
            for name in family.of_kind(Counter):
                setattr(reading, name, None)
    for usage in sample.job_usage:
        usage.cpu_time_us = None  # A young job's total would be taken for its first increase.
    return sample
