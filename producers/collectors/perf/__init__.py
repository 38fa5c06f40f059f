"""The CPUs' hardware counters, read through `perf_event_open`."""
