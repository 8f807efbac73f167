"""Comparing two steps: which tensors belong together, how far apart they are, and which operation is to blame."""
