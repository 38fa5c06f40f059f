"""The rules that need all partitions: who is silent, whose clock is wrong, and the rules for jobs."""
