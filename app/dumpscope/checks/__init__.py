"""Watchpoints, the job that applies them, and their hits."""
