"""NVIDIA GPUs. `backend` runs in the agent. Everything that calls NVML runs in the process `child`."""
