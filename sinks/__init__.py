"""The store: Delta tables, their upkeep, and the SQL views over them."""
