"""The rules that run in the stream, on each node's own samples and time."""
