"""The colours of every page. They are Okabe and Ito's, which colour-blind readers can tell apart."""

from typing import Final

BLUE, ORANGE, GREEN, RED = "#0072b2", "#e69f00", "#009e73", "#d55e00"
SKY, PINK, GREY, YELLOW = "#56b4e9", "#cc79a7", "#999999", "#d8c800"
COLOURS = [BLUE, ORANGE, GREEN, RED, SKY, PINK, GREY, YELLOW]
"""For series, with grey in the place of black so that they suit the dark theme too."""
LINK = "#2b8ccc"
"""A blue that can be read on both backgrounds."""
SEVERITY_COLOURS = {"critical": RED, "warning": ORANGE, "info": GREY}
HEAT_SCHEME: Final = "viridis"
"""For amounts. It gets lighter at every step, so it reads without any sense of hue."""
HEAT_COLOURS = [
    *("#440154", "#482878", "#3e4989", "#31688e", "#26828e"),
    *("#1f9e89", "#35b779", "#6ece58", "#b5de2b", "#fde725"),
]
"""Ten even steps of that scheme."""
