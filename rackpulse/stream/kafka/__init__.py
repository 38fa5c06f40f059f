"""Connecting to Kafka, and reading and writing our topics."""
