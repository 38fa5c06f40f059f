"""Processes, inference servers, and the health of the agent's own collectors."""

from typing import Annotated

from rackpulse.model.metrics import Gauge, Key, Text
from rackpulse.model.readings.base import Int, LongText, Name, Reading, Str, seconds, size
from rackpulse.model.units import MILLI


class ProcessReading(Reading):
    pgid: Annotated[int, Key("The process group's id")]
    name: Annotated[Str, Text("The kernel's name for the member that has used most CPU time")] = None
    user: Annotated[Str, Text("The name, or else the uid, of that member's user")] = None
    processes: Annotated[Int, Gauge("Members")] = None
    busy_millicores: Annotated[
        Int, Gauge("Cores kept busy since the previous reading", unit="cores", column="busy_cores", per=MILLI)
    ] = None
    resident_bytes: Annotated[Int, size("Resident memory; shared pages count in each member")] = None
    gpus: Annotated[Str, Text("Indexes of the GPUs that it holds", is_list=True)] = None
    gpu_mem_bytes: Annotated[Int, size("GPU memory that it holds")] = None


class InferenceReading(Reading):
    server: Annotated[Name, Key("The server's name in the settings")]
    waiting: Annotated[Int, Gauge("Requests accepted and not yet started", unit="requests")] = None
    running: Annotated[Int, Gauge("Requests being served", unit="requests")] = None


class SourceReading(Reading):
    source: Annotated[Name, Key("A part of the agent, as `rackpulse doctor` names it")]
    state: Annotated[
        Name,
        Text("`ok`; `absent`, `off` or `paused`; or `denied`, `failed` or `stalled`, in whole or in part"),
    ]
    reason: Annotated[LongText, Text("What is not measured, and why")] = ""
    fix: Annotated[LongText, Text("What to do about it")] = ""
    duration_us: Annotated[Int, seconds("Time that its latest read took", column="duration_s")] = None
