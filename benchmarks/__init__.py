"""Measurements, and long trials, of a real server through its API."""
