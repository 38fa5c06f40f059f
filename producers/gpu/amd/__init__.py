"""AMD GPUs, read from the files of the amdgpu driver and its compute interface, KFD."""
