"""The SQL views over the tables."""
