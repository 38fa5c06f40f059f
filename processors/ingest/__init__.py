"""Turns the stream's records into rows and node alerts, and stores them exactly once.

To follow a sample, read these modules in order:

1. `consumer` polls the stream, and hands the records to `pipeline`, which holds the partitions' states.
2. `batch_processing` takes them through `partition`, `columns`, `increases` and `events`, into `buffer`.
3. At each flush, `committing` appends the buffered rows to the tables, and `checkpoints` saves the states.
"""
