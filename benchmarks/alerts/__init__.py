"""How well the alert rules find the simulator's faults."""
