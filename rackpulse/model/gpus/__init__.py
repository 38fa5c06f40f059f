"""Facts about GPUs that the agent, the rules and the reports share: faults, remedies and idleness."""
