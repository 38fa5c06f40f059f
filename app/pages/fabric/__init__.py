"""The parts of the fabric page."""
