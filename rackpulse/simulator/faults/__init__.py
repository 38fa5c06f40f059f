"""What can go wrong. Each fault changes a cluster's future, and returns a label that no sample carries."""
