"""Compares our readings with other tools' values. Each of our readings is taken between two of theirs."""

import asyncio
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.model.catalogue import CPU, FILESYSTEM, GPU, NIC
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.model.units import MICRO
from rackpulse.producers.runtime.health import FAULTS
from rackpulse.producers.runtime.sampler import Sampler
from rackpulse.producers.verify.tools import TOOLS, Tool
from rackpulse.producers.verify.values import ToolValue
from rackpulse.system.errors import describe

_ROUNDS = 3  # A value that jumps between reads will agree in another round. A wrong one never will.
_TICK_S = 4  # No round waits for a tick, so this only sets the collectors' deadline.
_State = Literal["agrees", "differs", "not measured", "not checked"]
_Values = dict[tuple[str, str], ToolValue]


class ValueComparison(NamedTuple):
    tool: str
    state: _State
    device: str | None = None
    column: str | None = None
    ours: float | str | None = None
    theirs: float | str | None = None
    why: str | None = None


async def compare(settings: AgentSettings) -> list[ValueComparison]:
    """Return a row for each value of each tool, in the views' names and units, or a row that says why not."""
    unchecked = {tool: why for tool in TOOLS if (why := _why_not(tool, settings))}
    found: dict[Tool, dict[tuple[str | None, str | None], ValueComparison]] = defaultdict(dict)
    async with Sampler(replace(settings, interval=_TICK_S, slow_interval=_TICK_S)) as sampler:
        start_us = wall_clock_us()
        await sampler.sample(start_us)  # A GPU's slow values appear in the readings after this one.
        before = await asyncio.to_thread(_ask_tools, settings, unchecked)
        for number in range(1, _ROUNDS + 1):
            sample = await sampler.sample(start_us + number * _TICK_S * MICRO)
            after = await asyncio.to_thread(_ask_tools, settings, unchecked)
            for tool in after:
                for row in _compare_tool(tool, sample, before[tool], after[tool]):
                    earlier = found[tool].get((row.device, row.column))
                    if not earlier or earlier.state != "agrees":
                        found[tool][row.device, row.column] = row
            before = after
        healths = sampler.health
    rows = []
    for tool in TOOLS:
        # A device that was late for one round has not gone missing.
        compared = {row.device for row in found[tool].values() if row.column}
        own = [row for row in found[tool].values() if row.column or row.device not in compared]
        if tool not in unchecked and (health := healths.get(tool.source)) and health.state in FAULTS:
            why = f"our source {tool.source} has {health.state}"
            own.append(ValueComparison(tool.name, "differs", why=why))
        why = unchecked.get(tool, "it lists none of our devices")
        rows += own or [ValueComparison(tool.name, "not checked", why=why)]
    return rows


def _ask_tools(settings: AgentSettings, unchecked: dict[Tool, str]) -> dict[Tool, _Values]:
    """Run the tools that are not in `unchecked`. One that fails is added to it, with the reason."""
    answers = {}
    for tool in [tool for tool in TOOLS if tool not in unchecked]:
        try:
            answers[tool] = {(one.device, one.field): one for one in tool.read(settings)}
        except OSError as error:
            unchecked[tool] = describe(error)
        except (ValueError, LookupError):
            unchecked[tool] = "its output is not understood"
    return answers


def _why_not(tool: Tool, settings: AgentSettings) -> str | None:
    if tool.source in settings.exclude_sources:
        return f"the settings exclude the source {tool.source}"
    if not shutil.which(tool.name):
        return "it is not installed"
    if settings.root != Path("/") and not tool.follows_root:
        return f"it cannot read {settings.root}"
    return None


def _readings(sample: Sample) -> Mapping[tuple[str, str], Any]:
    """Index the sample's readings by family, and by the device's name as a `ToolValue` spells it."""
    return {
        (CPU.name, ""): next(iter(sample.cpu), None),
        **{(GPU.name, f"GPU {one.device}"): one for one in sample.gpu},
        **{(NIC.name, f"{one.device}:{one.port}"): one for one in sample.nic if one.kind == "rdma"},
        **{(NIC.name, one.device): one for one in sample.nic if one.kind != "rdma"},
        **{(FILESYSTEM.name, one.mount): one for one in sample.filesystem},
    }


def _compare_tool(tool: Tool, sample: Sample, before: _Values, after: _Values) -> Iterator[ValueComparison]:
    readings = _readings(sample)
    for key, late in after.items():
        early, device = before.get(key, late), late.device or None
        if (reading := readings.get((late.family.name, late.device))) is None:
            if tool.lists_only_our_devices:
                yield ValueComparison(tool.name, "differs", device, why="we have no reading of it")
            continue
        ours, metric = getattr(reading, late.field), late.family.metrics[late.field]
        state: _State = "not measured"
        if ours is not None:
            state = "agrees" if _fits(ours, early, late) else "differs"
        shown = _scaled(ours, metric.per), _scaled(late.value, metric.per)
        yield ValueComparison(tool.name, state, device, metric.column or late.field, *shown)


def _fits(ours: float | str, early: ToolValue, late: ToolValue) -> bool:
    if isinstance(ours, str) or isinstance(early.value, str) or isinstance(late.value, str):
        return ours in (early.value, late.value)
    least, most = sorted([early.value, late.value])
    return least - late.tolerance <= ours <= most + late.tolerance


def _scaled(value: float | str | None, per: int) -> float | str | None:
    if value is None or isinstance(value, str):
        return value
    return round(value) if per == 1 else round(value / per, 3)
