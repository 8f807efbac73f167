"""A writer process adds iterations to a followed dump, while WebSocket clients listen, stall and reconnect."""

import asyncio
import json
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from websockets.asyncio.client import connect

from benchmarks.api import Api
from benchmarks.served import served
from benchmarks.training import Training, files_of

_HABITS = ("steady", "steady", "steady", "stalling", "reconnecting")
_MOST_SECONDS = 600


class Plan(NamedTuple):
    clients: int
    backlog: int
    """Hits that are there at the start. Thousands fill the sockets of the clients that stall."""
    iterations: int
    seconds_each: float
    poll_seconds: float


class TensorStats(NamedTuple):
    hits: int
    reconnections: int
    delays: list[float]
    """From the writing of each file to its hit, for each steady client."""


class _Client:
    def __init__(self, api: Api, number: int) -> None:
        self.habit = _HABITS[number % len(_HABITS)]
        self.heard: list[tuple[int, str]] = []
        self.times: list[float] = []
        self.connections = 0
        self._api = api
        self._chance = random.Random(number)

    async def listen(self, backlog: int, total: int, written: asyncio.Event) -> None:
        after = 0
        while len(self.heard) < total:
            goal = total
            if self.habit == "reconnecting":
                goal = min(max(len(self.heard), backlog) + self._chance.randint(1, 12), total)
            url = self._api.socket_url(f"type=hit&after={after}")
            async with connect(url, additional_headers=self._api.authorization, proxy=None, ping_interval=None) as link:
                self.connections += 1
                if self.habit == "stalling":
                    await written.wait()
                while len(self.heard) < goal:
                    event = json.loads(await link.recv())
                    after = event["seq"]
                    if event["type"] == "hit":
                        self.heard.append((after, event["data"]["tensor"]["file"]))
                        self.times.append(time.time())
                link.transport.abort()  # as a lost connection does, with messages still unread


async def _listen_and_write(clients: list[_Client], live: Training, plan: Plan, total: int) -> None:
    written = asyncio.Event()
    async with asyncio.timeout(_MOST_SECONDS), asyncio.TaskGroup() as tasks:
        for client in clients:
            tasks.create_task(client.listen(plan.backlog, total, written))
        while any(len(client.heard) < plan.backlog for client in clients if client.habit != "stalling"):
            await asyncio.sleep(0.05)
        with ProcessPoolExecutor(1, get_context("spawn")) as writer:
            await asyncio.wrap_future(writer.submit(live.write, range(1, plan.iterations + 1), plan.seconds_each))
        written.set()


def trial(folder: Path, plan: Plan) -> TensorStats:
    earlier = Training(folder / "dump", nodes=plan.backlog, fault_share=1)
    live = Training(earlier.dump, nodes=40, fault_share=0.1)
    planted = earlier.faults([0]) + live.faults(range(1, plan.iterations + 1))
    earlier.dump.mkdir()
    with served([folder], folder / "state", poll_seconds=plan.poll_seconds) as server:
        api = server.api
        dump = api.register(earlier.dump, follow=True)
        api.watch(dump, "has_nan")
        earlier.write([0])
        clients = [_Client(api, number) for number in range(plan.clients)]
        asyncio.run(_listen_and_write(clients, live, plan, len(planted)))
        time.sleep(2 * plan.poll_seconds)  # for a hit that would come twice
        log = api.all("/events", after=0, type="hit", limit=10_000)
        assert api.all(f"/dumps/{dump}/problems") == []
    files = files_of(event["data"] for event in log)
    assert sorted(files) == sorted(planted), "The hits are not the planted faults, each once"
    sequence = [(event["seq"], file) for event, file in zip(log, files, strict=True)]
    assert [client.habit for client in clients if client.heard != sequence] == [], "Some clients heard another sequence"
    written = [(live.dump / file).stat().st_mtime for file in files[plan.backlog :]]
    delays = [
        heard - then
        for client in clients
        if client.habit == "steady"
        for heard, then in zip(client.times[plan.backlog :], written, strict=True)
    ]
    return TensorStats(len(log), sum(client.connections - 1 for client in clients), delays)


def main() -> None:
    plan = Plan(clients=100, backlog=8000, iterations=60, seconds_each=0.5, poll_seconds=1)
    with TemporaryDirectory() as name:
        hits, reconnections, delays = trial(Path(name), plan)
    median, longest = (pick(delays) / plan.poll_seconds for pick in (statistics.median, max))
    print(
        f"{plan.clients} clients heard the same {hits:,} hits in order. A fifth stalled; {reconnections} reconnections."
    )
    print(f"From a file to its hit, in poll intervals: median {median:.2f}, longest {longest:.2f}.")
    assert longest <= 2, "A hit took more than two poll intervals"


if __name__ == "__main__":
    main()
