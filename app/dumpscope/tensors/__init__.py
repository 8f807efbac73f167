"""Bytes to numbers: dtypes, confined and chunked reading, slices, kernels and encodings."""
