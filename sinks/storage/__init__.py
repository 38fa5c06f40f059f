"""Where a store keeps its contents.

Small state, such as the store's identity and the checkpoints, goes through the `Storage` interface. The Delta
tables, the locks and the detection of copies need a real folder. `Store` gives access to both.
"""
