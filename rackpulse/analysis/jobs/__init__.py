"""Jobs: from the usage rollup and Slurm's records to runs, summaries and findings."""
