"""Jobs: from the ledger and Slurm's records to runs, summaries and findings."""
