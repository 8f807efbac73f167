"""Reads a stored tensor's values: dtypes, slices, summaries, differences and downloads."""
