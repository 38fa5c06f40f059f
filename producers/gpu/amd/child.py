"""The child process that reads AMD's cards. A read can wait for the firmware, and then cannot be killed."""

from collections.abc import Callable
from functools import partial

from rackpulse.config.agent import AgentSettings
from rackpulse.config.loading import load_section
from rackpulse.producers.gpu.amd.devices import AmdDevices
from rackpulse.producers.gpu.amd.readings import read_cards
from rackpulse.producers.gpu.amd.slow_readings import SlowReader
from rackpulse.producers.gpu.child import CardReaders, serve
from rackpulse.producers.gpu.report import GpuReport


def open_cards(settings: AgentSettings) -> Callable[[bool], GpuReport]:
    cards = AmdDevices(settings)
    readers = CardReaders(settings, partial(read_cards, cards), SlowReader(cards, settings.root).read)

    def make_report(is_slow_tick: bool) -> GpuReport:
        report = readers.report(is_slow_tick)
        report.lost = cards.lost()
        return report

    return make_report


if __name__ == "__main__":
    serve(lambda: open_cards(load_section(AgentSettings)))
