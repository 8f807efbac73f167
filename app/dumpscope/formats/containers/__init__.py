"""Readers for files that hold several tensors. They do not use the libraries that wrote the files."""
