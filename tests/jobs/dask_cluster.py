"""A real Dask scheduler and its workers, as processes on loopback."""

import os
import socket
import subprocess
import sys
from contextlib import closing, contextmanager

from distributed import Client

from tests.serving import eventually

_SCHEDULER = """
import asyncio, sys
from distributed import Scheduler

async def main():
    options = {"port": int(sys.argv[1]), "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    async with Scheduler(host="127.0.0.1", **options) as scheduler:
        scheduler.http_server.stop()
        await scheduler.finished()

asyncio.run(main())
"""
_WORKER = """
import asyncio, sys
from distributed import Worker

async def main():
    options = {"nthreads": int(sys.argv[2]), "dashboard": False, "dashboard_address": "127.0.0.1:0", "memory_limit": 0}
    async with Worker(sys.argv[1], host="127.0.0.1", **options) as worker:
        worker.http_server.stop()
        await worker.finished()

asyncio.run(main())
"""
# As on a machine where it is not installed.
WITHOUT_DUMPSCOPE = "import sys; sys.modules['dumpscope'] = None"


class DaskCluster:
    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self._port}"
        self._folder = folder
        self._processes = []
        self.start_scheduler()

    def start_scheduler(self):
        self.scheduler = self._start([sys.executable, "-c", WITHOUT_DUMPSCOPE + _SCHEDULER, str(self._port)])

    def start_worker(self, threads=1, prelude="", launcher=()):
        return self._start([*launcher, sys.executable, "-c", prelude + _WORKER, self.address, str(threads)])

    def client(self):
        return Client(self.address, set_as_default=False, timeout=90)

    def await_threads(self, count):
        with self.client() as client:
            eventually(lambda: sum(client.nthreads().values()) == count)

    @contextmanager
    def only_worker(self, **options):
        self.await_threads(0)
        worker = self.start_worker(**options)
        try:
            self.await_threads(1)
            yield worker
        finally:
            worker.kill()

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()

    def _start(self, command):
        environment = os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._folder)}
        self._processes.append(subprocess.Popen(command, env=environment, cwd=self._folder))
        return self._processes[-1]


def dask_cluster(folder):
    return closing(DaskCluster(folder))
