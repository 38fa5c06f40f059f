"""The limits above which a CPU time from Slurm's accounting cannot be a true measurement."""

CPU_TIME_SLACK_S = 2
"""Extra seconds allowed for each core, because Slurm gives a run's start and end in whole seconds."""
MAX_CPU_SHARE = 1.1
"""The greatest ratio of CPU time to reserved core time. Steps that outlive their job can exceed 1."""
