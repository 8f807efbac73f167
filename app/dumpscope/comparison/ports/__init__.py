"""Compares two implementations of one model, whose names and operations differ, by the values that they compute."""
