"""The parts of the reliability page."""
