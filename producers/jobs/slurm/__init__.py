"""Finds Slurm's jobs on this node, and asks its controller about them."""
