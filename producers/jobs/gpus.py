"""Which job has which GPU, from what Slurm granted and where NVML shows the job's processes."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rackpulse.model import GpuInventory, JobUsageReading, MigReading, Sample
from rackpulse.producers.gpu.nvidia.driver import Driver
from rackpulse.producers.jobs.job import Look, Slot
from rackpulse.producers.jobs.slurm.numbering import Numbering, Order, possible_orders


class _Share(NamedTuple):
    slots: frozenset[Slot]
    is_exact: bool
    """Whether the job is known to have no others."""


class GpuOwners:
    def __init__(self) -> None:
        self._numbering = Numbering()
        self._instances: list[MigReading] = []
        """They come only on slow ticks."""
        self.is_unsure = False
        """Whether some job's GPUs could not be told on the last tick."""

    def mark(
        self,
        sample: Sample,
        looks: Sequence[Look],
        cards: Sequence[GpuInventory],
        driver: Driver | None,
        *,
        is_complete: bool,
    ) -> None:
        """Write into the sample's GPU and MIG readings, and the jobs' own."""
        split = {card.uuid for card in sample.gpu if card.mig_instances is not None}
        self._instances = sample.mig or [one for one in self._instances if one.uuid in split]
        split |= {one.uuid for one in self._instances}
        slots: dict[str, Slot] = {card.uuid: (card.uuid, None) for card in cards if card.uuid not in split}
        slots |= {uuid: (one.uuid, one.gpu_instance) for one in self._instances for uuid in _devices(one)}
        # Slurm's releases differ in where they count MIG devices, which shifts the whole cards too.
        has_mig = split or any(uuid.startswith("MIG-") for look in looks for uuid in look.grant.uuids)
        last_index = max((index for look in looks for index in look.grant.indexes), default=0)
        orders = possible_orders(cards, driver, last_index) if cards and not has_mig else set()

        # Every job has its say on the numbering before any is judged by it.
        strays = [self._strays(look, slots, orders) for look in looks]
        holders: dict[Slot, list[Look]] = defaultdict(list)
        disputed: set[Slot] = set()
        is_unsure = False
        for look, is_stray in zip(looks, strays, strict=True):
            share = _Share(frozenset(), False) if is_stray else self._share(look, slots, orders)
            disputed |= look.used - share.slots
            for slot in share.slots:
                holders[slot].append(look)
            look.reading.gpus = _count(look, share, len(slots), driver, is_stray)
            is_unsure |= bool(cards) and not share.is_exact
        self.is_unsure = is_unsure  # Set once, since another thread reads it.

        def owner(slot: Slot, devices: Sequence[str] = ()) -> JobUsageReading | None:
            if len(holders.get(slot, ())) != 1 or slot in disputed:
                return None
            [look] = holders[slot]
            has_all = len(devices) < 2 or look.grant.uuids.issuperset(devices)
            return look.reading if has_all and not look.grant.is_shared else None

        knows_all = is_complete and not self.is_unsure and (bool(cards) or not looks)
        for card in sample.gpu:
            held = sum(uuid == card.uuid for uuid, _ in holders)
            if knows_all or held >= (card.mig_instances or 1):
                card.reserved = held
            if card.uuid not in split and (job := owner((card.uuid, None))):
                card.job_id, card.run = job.job_id, job.run
        for instance in sample.mig:
            if job := owner((instance.uuid, instance.gpu_instance), _devices(instance)):
                instance.job_id, instance.run = job.job_id, job.run

    def _strays(self, look: Look, slots: dict[str, Slot], orders: set[Order]) -> bool:
        """Whether the job runs where its grant does not reach."""
        grant = look.grant
        if not grant.is_complete or not look.used:
            return False
        if len(grant.uuids) == len(grant.indexes):
            return grant.uuids <= slots.keys() and not look.used <= {slots[uuid] for uuid in grant.uuids}
        if len(look.used) > len(grant.indexes):
            return True  # No numbering explains that, so none is to blame.
        return bool(orders) and not self._numbering.check(
            orders, grant.indexes, {one for one, _ in look.used}
        )

    def _share(self, look: Look, slots: dict[str, Slot], orders: set[Order]) -> _Share:
        grant = look.grant
        names: frozenset[str] | None = grant.uuids
        if len(grant.uuids) < len(grant.indexes):
            names = self._numbering.cards(orders, grant.indexes)
        found = look.used | {slots[name] for name in names or grant.uuids if name in slots}
        # A card that we do not know is one that the settings exclude. An unknown MIG device may be anywhere.
        is_placed = names is not None and all(name in slots or name.startswith("GPU-") for name in names)
        has_all = bool(slots) and found.issuperset(slots.values())
        return _Share(
            found, has_all or (grant.is_complete and (is_placed or len(found) == len(grant.indexes)))
        )


def _count(look: Look, share: _Share, slot_count: int, driver: Driver | None, is_stray: bool) -> int | None:
    grant = look.grant
    if grant.is_shared or (is_stray and len(look.used) > len(grant.indexes)):
        return None
    if grant.is_complete:
        return len(grant.indexes)
    if not driver:
        return None
    if share.is_exact and len(driver.minors) <= len({uuid for uuid, _ in share.slots}):
        return slot_count  # It has the whole node's.
    return None if driver.has_gpus or slot_count or grant.indexes else 0


def _devices(instance: MigReading) -> list[str]:
    return instance.mig_uuids.split(",") if instance.mig_uuids else []
