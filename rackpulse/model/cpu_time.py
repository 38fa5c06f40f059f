"""How much CPU time Slurm's accounting can give a run before it is no measurement."""

CPU_TIME_SLACK_S = 2
"""For each core, since a run's start and end are in whole seconds."""
MOST_CPU_SHARE = 1.1
"""Of its cores' time. Steps that outlive their job add a little."""
