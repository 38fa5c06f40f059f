"""One check, from starting the workers to the assessed result."""

import asyncio
import math
import secrets
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from rackpulse.analysis.checks.assessment import assess
from rackpulse.config.agent import AgentSettings
from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.launch import Launcher
from rackpulse.fabric_check.measuring import NoiseTests, PairTests
from rackpulse.fabric_check.plan import Plan, make_plan
from rackpulse.fabric_check.port_faults import broken_links, grown_errors, name_substitute_ports
from rackpulse.fabric_check.progress import Progress
from rackpulse.fabric_check.schedule import round_count
from rackpulse.fabric_check.workers import Worker, WorkerPool
from rackpulse.model.checks import MAX_MEASUREMENTS, Check, CheckFinding, Measurement, Outline, PortErrors
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.presentation.formatting import counted
from rackpulse.producers.check_worker.orders import PROTOCOL, Equipment, Survey
from rackpulse.system.errors import RackpulseError

_STARTS_AT_ONCE = 64
_LAST_SURVEY_S = 3
"""How long to wait for the ports' counters after Ctrl-C."""


class FabricCheck:
    def __init__(
        self,
        settings: CheckSettings,
        agent: AgentSettings,
        nodes: Sequence[str],
        progress: Progress,
        *,
        is_quick: bool,
    ) -> None:
        self._settings, self._nodes, self._progress, self._is_quick = settings, nodes, progress, is_quick
        self._refuse_too_many([len(nodes)])
        self._launcher, self._pool = Launcher(settings, nodes), WorkerPool(nodes, settings.patience_s)
        self._survey = Survey(str(agent.root), agent.exclude_devices)
        self._equipment: dict[str, Equipment] = {}
        self._plan: Plan | None = None
        self._pairs: list[PairTests] = []
        self._noise: NoiseTests | None = None
        self._errors: list[PortErrors] = []

    async def check(self, stop: asyncio.Event, earlier: Sequence[Check]) -> Check | None:
        """Run the check. If `stop` is set, return what was measured until then, or None if nothing was."""
        started_us = wall_clock_us()
        async with self._pool:
            measuring, stopping = asyncio.create_task(self._measure()), asyncio.create_task(stop.wait())
            await asyncio.wait([measuring, stopping], return_when=asyncio.FIRST_COMPLETED)
            is_complete = measuring.done()
            for task in (measuring, stopping):
                task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
            if not is_complete:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._read_errors(), _LAST_SURVEY_S)
        return self._result(started_us, earlier, is_complete=is_complete)

    async def _measure(self) -> None:
        await self._start_workers()
        self._plan = plan = await make_plan(self._equipment, self._pool, self._settings)
        self._refuse_too_many([len(rail.links) for rail in plan.rails])
        limits = self._settings.thresholds
        self._noise = NoiseTests(self._equipment, self._pool, self._settings)
        shares_cpus = not self._noise.are_comparable
        self._pairs = [
            PairTests(rail, self._pool, plan.meter, limits, shares_cpus=shares_cpus) for rail in plan.rails
        ]
        rounds = sum(round_count(len(rail.links), is_quick=self._is_quick) for rail in plan.rails)
        self._progress.plan(rounds + 1)  # The last step is noise.
        for tests in self._pairs:
            await tests.run(self._progress, is_quick=self._is_quick)
        await self._noise.run(self._progress)
        await self._read_errors()

    async def _start_workers(self) -> None:
        self._progress.begin(f"starting {counted(len(self._nodes), 'worker')} with {self._launcher.name}")
        starts = asyncio.Semaphore(_STARTS_AT_ONCE)

        async def start(worker: Worker) -> Equipment | None:
            async with starts:
                await worker.start(self._launcher.command(worker.node))
                return await self._read_equipment(worker, self._settings.patience_s)

        found = await asyncio.gather(*map(start, self._pool.workers.values()))
        self._equipment = {node: one for node, one in zip(self._nodes, found, strict=True) if one}
        if not self._equipment:
            first = self._pool.workers[self._nodes[0]]
            raise RackpulseError(f"no worker could be started. On {first.node}: {first.loss}")

    async def _read_equipment(self, worker: Worker, start_s: float = 0) -> Equipment | None:
        equipment = await worker.ask_or_lose(self._survey, Equipment, "its ports cannot be read", start_s)
        if equipment and equipment.protocol != PROTOCOL:
            worker.lose("its rackpulse is a different release")
            return None
        return equipment

    async def _read_errors(self) -> None:
        async def read(node: str, plan: Plan) -> None:
            if after := await self._read_equipment(self._pool.workers[node]):
                self._errors += grown_errors(node, self._equipment[node], after, plan.rails)

        self._errors = []
        if self._plan:
            await asyncio.gather(*(read(node, self._plan) for node in self._equipment))

    def _refuse_too_many(self, rail_sizes: Sequence[int]) -> None:
        count = 2 * sum(math.comb(size, 2) for size in rail_sizes)
        if count > MAX_MEASUREMENTS and not self._is_quick:
            raise RackpulseError(
                f"all pairs would be {count:,} measurements, and the limit is {MAX_MEASUREMENTS:,}; "
                "use --quick, or check fewer nodes at a time"
            )

    def _result(self, started_us: int, earlier: Sequence[Check], *, is_complete: bool) -> Check | None:
        plan, noise = self._plan, self._noise
        of_pairs = [one for tests in self._pairs for one in tests.measurements]
        if not plan or not noise or not (of_pairs or is_complete):
            return None
        lost = [worker.finding() for worker in self._pool.workers.values() if worker.loss]
        findings = [*lost, *plan.findings, *broken_links(self._errors, plan.rails)]
        if is_complete and all(one.value is None for one in of_pairs):
            _refuse_total_failure(of_pairs, findings, has_survivor=len(lost) < len(self._nodes))
        notes = [*plan.notes]
        notes += (f"Noise could not be measured on {node}: {why}" for node, why in noise.failures.items())
        if not noise.are_comparable and noise.measurements:
            notes.append(
                "Some nodes share a machine, so they took turns at latency and noise. Noise was not judged."
            )
        outline = Outline(
            ts_us=started_us,
            ended_us=wall_clock_us(),
            nodes=tuple(self._nodes),
            method=plan.meter.method,
            rounds=max((tests.rounds_done for tests in self._pairs), default=0),
            is_quick=self._is_quick,
            is_complete=is_complete,
            notes=tuple(notes),
        )
        check = Check(
            id=secrets.token_hex(6),
            source=plan.meter.source,
            origin="measured",
            outline=outline,
            measurements=[*of_pairs, *noise.measurements],
            findings=findings,
            port_errors=self._errors,
        )
        links = {rail.name: rate for rail in plan.rails if (rate := rail.link_rate(self._settings.link_gbps))}
        assess(check, self._settings.thresholds, earlier, links, compares_noise=noise.are_comparable)
        name_substitute_ports(check.findings, plan.rails)
        return check


def _refuse_total_failure(
    failures: Sequence[Measurement], findings: Sequence[CheckFinding], *, has_survivor: bool
) -> None:
    """Raise an error if every test failed: the set-up is then a likelier cause than any node."""
    if failures or not findings or not has_survivor:
        causes = Counter(one.error for one in failures) or Counter(one.summary for one in findings)
        [(cause, _)] = causes.most_common(1) or [("no two nodes have matching ports", 0)]
        raise RackpulseError(f"no pair could be measured: {cause}")
