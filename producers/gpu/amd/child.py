"""The child process that reads AMD's cards. A read that waits for the firmware cannot be interrupted."""

from functools import partial

from rackpulse.config.agent import AgentSettings
from rackpulse.producers.gpu.amd.devices import AmdDevices
from rackpulse.producers.gpu.amd.readings import read_cards
from rackpulse.producers.gpu.amd.slow_readings import SlowReader
from rackpulse.producers.gpu.child import CardReaders, MakeReport, serve


def open_cards(settings: AgentSettings) -> MakeReport:
    cards = AmdDevices(settings)
    slow_reader = SlowReader(cards, settings.root)
    return CardReaders(settings, partial(read_cards, cards), slow_reader.read, cards.lost).report


if __name__ == "__main__":
    serve(open_cards)
