"""Runs jobs of any kind: the queue, the executors, and batches of reading."""
