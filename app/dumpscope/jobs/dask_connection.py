"""The connection to a Dask scheduler: keeps it up, submits tasks through it, and explains its failures."""

import asyncio
import pickle
from contextlib import suppress
from typing import Any
from uuid import uuid4

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm.core import CommClosedError

from dumpscope.errors import Invalid, Unavailable

_POLL_SECONDS = 0.5
# A scheduler that is silent for this long counts as lost.
_SILENT_SECONDS = 60


class _Client(Client):
    def _graph_to_futures(self, *arguments: Any, **options: Any) -> Any:
        # The scheduler would keep this description of each task for as long as it runs.
        return super()._graph_to_futures(*arguments, **options | {"span_metadata": {"collections": []}})  # type: ignore[no-untyped-call]


class Scheduler:
    """A connection to a Dask scheduler that reconnects by itself. Use it from one event loop."""

    def __init__(self, address: str, no_workers_timeout: float) -> None:
        self.threads = 0
        self._address = address
        self._no_workers_timeout = no_workers_timeout
        self._client: Any = None
        self._connected = False
        self._failures: dict[asyncio.Future[None], float] = {}
        """For each call under way: a future that `watch` sets to fail it, and when the cluster last had workers."""

    async def connect(self) -> None:
        await self.close()
        try:
            self._client = _Client(self._address, asynchronous=True, set_as_default=False, name="dumpscope")  # type: ignore[no-untyped-call]
            await self._client
            await self._count_threads()
        except ValueError as error:
            raise Invalid(f"{self._address} is not a scheduler's address ({error}). Write tcp://HOST:PORT.") from None
        except Exception as error:
            raise Unavailable(
                f"The Dask scheduler at {self._address} cannot be reached ({str(error) or 'no answer'}). "
                "Start it, or check the address."
            ) from None
        # The scheduler keeps a record of every group of tasks that has ended. This task keeps ours from ending.
        self._keep_alive_task = self._submit(pickle.dumps(None))
        self._connected = True

    async def close(self) -> None:
        self._connected = False
        self.threads = 0
        client, self._client = self._client, None
        if client:
            with suppress(Exception):
                await asyncio.wait_for(client.close(), _POLL_SECONDS)

    async def watch(self) -> None:
        """Follows the number of threads, connects again, and fails the calls that cannot end."""
        now = asyncio.get_running_loop().time
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            # A call that arrives during a failing attempt is not failed by it, but waits for the next attempt.
            failures = list(self._failures)
            try:
                await (self._count_threads() if self._connected else self.connect())
            except Exception as error:
                await self.close()
                for failure in failures:
                    _fail(failure, error if isinstance(error, Unavailable) else self._lost_error())
            for failure, since in self._failures.items():
                if self.threads:
                    self._failures[failure] = now()
                elif self._connected and now() - since > self._no_workers_timeout:
                    _fail(failure, self._no_workers_error())

    async def call(self, payload: bytes) -> Any:
        loop = asyncio.get_running_loop()
        failure = loop.create_future()
        result = loop.create_task(self._result(payload))
        self._failures[failure] = loop.time()
        try:
            await asyncio.wait([failure, result], return_when=asyncio.FIRST_COMPLETED)
            if failure.done():
                return failure.result()
            return result.result()
        finally:
            del self._failures[failure]
            result.cancel()

    async def _count_threads(self) -> None:
        if self._client.status != "running":
            raise self._lost_error()
        self.threads = sum((await asyncio.wait_for(self._client.nthreads(), _SILENT_SECONDS)).values())

    def _submit(self, payload: bytes) -> Any:
        return self._client.submit(pickle.loads, payload, key=f"dumpscope-{uuid4().hex}", fifo_timeout="0 ms")

    async def _result(self, payload: bytes) -> Any:
        while not (self._connected and self._client.status == "running"):
            await asyncio.sleep(_POLL_SECONDS)
        task = self._submit(payload)
        try:
            return pickle.loads(await task)
        except ImportError as error:
            raise Unavailable(
                f"A worker of {self._address} lacks Dumpscope, or has another version ({error}). "
                "Start the workers from the server's Python environment."
            ) from None
        except KilledWorker:
            raise Unavailable(
                "Several workers died in turn while reading the same batch. Read their logs, and give them more memory."
            ) from None
        except (FutureCancelledError, CommClosedError):
            raise self._lost_error() from None
        finally:
            task.release()

    def _lost_error(self) -> Unavailable:
        return Unavailable(f"The Dask scheduler at {self._address} was lost. Once it is back, start the job again.")

    def _no_workers_error(self) -> Unavailable:
        return Unavailable(
            f"The Dask cluster at {self._address} has had no workers for {self._no_workers_timeout:g} seconds. "
            "Start some, then start the job again."
        )


def _fail(failure: asyncio.Future[None], error: Unavailable) -> None:
    if not failure.done():
        failure.set_exception(error)
