"""The agent. A sample goes from each `collector` to the `sampler`, and `agent` writes it to the spool."""
