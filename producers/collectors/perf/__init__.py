"""The processors' hardware counters, through `perf_event_open`."""
