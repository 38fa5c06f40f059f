"""Brings findings to people: a job's mail, notices to a running job's owner, and a period's report."""
