"""Readers of the dump formats, each turning a directory into records of tensors and nodes."""
