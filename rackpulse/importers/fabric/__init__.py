"""Imports the results of fabric tests: nccl-tests, perftest, ClusterKit and our own."""
