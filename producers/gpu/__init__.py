"""GPUs. `backend` is the interface, and each folder implements it for one vendor."""
