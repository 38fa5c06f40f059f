"""Ordered, replayable streams of messages: Kafka, or the spool on one machine."""
