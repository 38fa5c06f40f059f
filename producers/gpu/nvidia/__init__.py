"""NVIDIA GPUs, read through NVML in a child process, and through the kernel's log."""
