"""Slurm's jobs on this node, found in cgroups with no call to the controller."""
