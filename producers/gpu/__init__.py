"""NVIDIA GPUs. `source` is the agent's side; what calls NVML runs in the process that `child` is."""
