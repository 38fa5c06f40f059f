"""The parts of the alerts page, some of which other pages show too."""
