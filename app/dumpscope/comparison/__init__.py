"""Compares two runs: pairs their tensors, measures the errors, and finds the first divergence."""
