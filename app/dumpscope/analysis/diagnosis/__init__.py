"""Finds where NaN and Inf began, from summaries and wiring alone."""
