"""The Delta tables: their schemas, and how rows are written, compacted and expired."""
