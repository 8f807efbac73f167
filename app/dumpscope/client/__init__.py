"""The HTTP API as typed Python objects, synchronous and asynchronous."""

from dumpscope.client.clients import AsyncClient, Client
from dumpscope.client.dumps import Dump
from dumpscope.client.jobs import Job, JobFailed
from dumpscope.client.listing import Listing
from dumpscope.client.nodes import Node, NodeEntry
from dumpscope.client.sync_async import Async, Sync
from dumpscope.client.tensors import Tensor
from dumpscope.client.watchpoints import Hit, Watchpoint

__all__ = [
    "Async",
    "AsyncClient",
    "Client",
    "Dump",
    "Hit",
    "Job",
    "JobFailed",
    "Listing",
    "Node",
    "NodeEntry",
    "Sync",
    "Tensor",
    "Watchpoint",
]
