"""Turns the stream's records into rows and node alerts, and stores them exactly once.

To follow a sample, read three files in order: `consumer` polls and flushes, `batch_processing` turns records
into rows, and `pipeline` commits the rows. The other files each hold one step that those call.
"""
