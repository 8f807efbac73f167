"""Debug neural-network training from its tensor dumps."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dumpscope.client import AsyncClient, Client
    from dumpscope.errors import DumpscopeError

__all__ = ["AsyncClient", "Client", "DumpscopeError"]


def __getattr__(name: str) -> object:
    # On demand, because every module of the package imports this one.
    if name in __all__:
        return getattr(import_module("dumpscope.errors" if name == "DumpscopeError" else "dumpscope.client"), name)
    if name == "errors":
        return import_module("dumpscope.errors")
    raise AttributeError(f"module 'dumpscope' has no attribute {name!r}")
