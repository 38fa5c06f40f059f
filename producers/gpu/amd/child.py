"""The child process that reads AMD's GPUs. A read that waits for the firmware cannot be interrupted."""

from functools import partial

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.gpu.amd.devices import AmdDevices
from rackpulse.producers.gpu.amd.readings import read_gpus
from rackpulse.producers.gpu.amd.slow_readings import SlowReader
from rackpulse.producers.gpu.child import GpuReaders, MakeReport, serve


def open_gpus(settings: AgentSettings) -> MakeReport:
    gpus = AmdDevices(settings)
    slow_reader = SlowReader(gpus, settings.root)
    return GpuReaders(settings, partial(read_gpus, gpus), slow_reader.read, gpus.lost).report


if __name__ == "__main__":
    serve(open_gpus)
