"""Fills Numba's cache, so that a container's first job does not wait for the compiler."""

from dumpscope.storage import batched_io
from dumpscope.tensors import pair_errors, summaries

for module in batched_io, pair_errors, summaries:
    module.warm_up()
