"""A made-up cluster, for people without such hardware. Its rows have the origin `simulated`."""
