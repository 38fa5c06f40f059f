"""Where data ends up: the store's Delta tables, the SQL views over them, and the receivers of alerts."""
