"""Imports Slurm's accounting."""
