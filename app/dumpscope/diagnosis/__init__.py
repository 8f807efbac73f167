"""Finds the operation at which NaN or Inf began, and sets aside the expected ones."""
