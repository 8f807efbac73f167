"""Calls each `warm_up` in `dumpscope.tensors`, so that a container's first job does not wait for the compiler."""

from importlib import import_module
from pkgutil import walk_packages

from dumpscope import tensors

for found in walk_packages(tensors.__path__, f"{tensors.__name__}."):
    if warm_up := getattr(import_module(found.name), "warm_up", None):
        warm_up()
        print(f"Compiled the kernels of {found.name}.")
