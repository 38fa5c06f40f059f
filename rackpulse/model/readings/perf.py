"""The processors' hardware counters. The agent has scaled them for multiplexing."""

from typing import Annotated

from rackpulse.model.metrics import Counter, Epoch, Key
from rackpulse.model.readings.base import Int, Name, Reading
from rackpulse.model.readings.jobs import CGROUP_ID, JOB_ID

_EPOCH = Epoch("Changes whenever the counts cannot be compared with earlier ones")
_CYCLES = Counter("Core cycles, counted together with `instructions`")
_INSTRUCTIONS = Counter("Instructions retired")
_CLOCK_CYCLES = Counter("Core cycles, counted together with `unhalted_s`")
_UNHALTED = Counter("CPU time in which the clock ran", unit="s", column="unhalted_s", per=10**9)
_FLOPS = Counter("Floating-point operations, whatever their precision")
_FLOPS_32B = Counter("Single-precision operations")
_INSTRUCTIONS_32B = Counter("Single-precision instructions, of which an FMA counts as two")
_FLOPS_64B = Counter("Double-precision operations")
_INSTRUCTIONS_64B = Counter("Double-precision instructions, of which an FMA counts as two")


class PerfReading(Reading):
    socket: Annotated[int, Key("The processor package")]
    epoch: Annotated[Int, _EPOCH] = None
    cycles: Annotated[Int, _CYCLES] = None
    instructions: Annotated[Int, _INSTRUCTIONS] = None
    clock_cycles: Annotated[Int, _CLOCK_CYCLES] = None
    unhalted_ns: Annotated[Int, _UNHALTED] = None
    flops: Annotated[Int, _FLOPS] = None
    flops_32b: Annotated[Int, _FLOPS_32B] = None
    fp_instructions_32b: Annotated[Int, _INSTRUCTIONS_32B] = None
    flops_64b: Annotated[Int, _FLOPS_64B] = None
    fp_instructions_64b: Annotated[Int, _INSTRUCTIONS_64B] = None
    dram_bytes: Annotated[Int, Counter("Bytes read from and written to memory", unit="B")] = None
    dram_accesses: Annotated[Int, Counter("The memory's column accesses (CAS)")] = None
    dram_activations: Annotated[Int, Counter("Memory rows opened (ACT)")] = None
    sf_evictions: Annotated[Int, Counter("Lines that the snoop filter evicted (Intel)")] = None
    llc_reads: Annotated[Int, Counter("Local data reads that looked up the last-level cache (Intel)")] = None


class JobPerfReading(Reading):
    """The hardware counters of the CPUs that only this job uses."""

    job_id: Annotated[Name, JOB_ID]
    cgroup_id: Annotated[int, CGROUP_ID]
    epoch: Annotated[Int, _EPOCH] = None
    cycles: Annotated[Int, _CYCLES] = None
    instructions: Annotated[Int, _INSTRUCTIONS] = None
    clock_cycles: Annotated[Int, _CLOCK_CYCLES] = None
    unhalted_ns: Annotated[Int, _UNHALTED] = None
    flops: Annotated[Int, _FLOPS] = None
    flops_32b: Annotated[Int, _FLOPS_32B] = None
    fp_instructions_32b: Annotated[Int, _INSTRUCTIONS_32B] = None
    flops_64b: Annotated[Int, _FLOPS_64B] = None
    fp_instructions_64b: Annotated[Int, _INSTRUCTIONS_64B] = None
