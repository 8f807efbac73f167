"""A stored tensor's values: types, slices, summaries, differences and downloads."""
