"""Finds the faults that make no NaN. `rules.py` has the table of rules, and `search.py` applies it."""
