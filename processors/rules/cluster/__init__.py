"""The rules that need all partitions: silent nodes, wrong clocks, jobs, checks and the processors' health.

`runner` starts a round every few seconds, `rounds` reads its inputs from the store and runs the rules of
`engine`, and `alert_writer` stores the resulting alerts exactly once.
"""
