"""Keeps the catalog in line with a dump's files: tensors, summaries, and noticing change."""
