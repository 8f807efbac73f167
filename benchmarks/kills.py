"""Kills a server in the middle of indexing and checking, and holds its answers to those of an unbroken run."""

import json
import random
import shutil
import sqlite3
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread
from typing import Any

from websockets.exceptions import ConnectionClosed

from benchmarks.api import Api
from benchmarks.served import served
from benchmarks.training import Training, files_of

_KINDS = ("index", "check")
_LATEST_SHARE = 0.7
_JITTER_SECONDS = 0.04
_SPARE_ROUNDS = 5


@contextmanager
def catalog_copy(state: Path) -> Iterator[sqlite3.Connection]:
    """A copy, since opening the catalog itself would do the recovery that is the server's to do."""
    with TemporaryDirectory() as folder:
        for file in state.glob("catalog.sqlite*"):
            shutil.copy(file, folder)
        with closing(sqlite3.connect(Path(folder, "catalog.sqlite"))) as catalog:
            yield catalog


def start_jobs(api: Api) -> dict[str, int]:
    """The index job of the server's only dump, and a check that waits for it."""
    (dump,) = api.all("/dumps")
    api.watch(dump["id"], "has_nan")
    return {"index": dump["job"], "check": api.ok("POST", f"/dumps/{dump['id']}/checks")["id"]}


def await_progress(api: Api, job: int, share: float) -> None:
    while (found := api.ok("GET", f"/jobs/{job}"))["state"] in ("queued", "running"):
        if found["state"] == "running" and found["progress"]["done"] > share * found["progress"]["total"]:
            return
        time.sleep(0.02)


def _outcome(api: Api, jobs: dict[str, int]) -> dict[str, Any]:
    api.succeeded(jobs["index"])
    check = api.succeeded(jobs["check"])
    hits = api.all(f"/jobs/{check['id']}/hits", limit=10_000)
    dump = api.ok("GET", f"/dumps/{check['dump']}")
    return {
        "hits": [(hit["tensor"]["file"], hit["tensor"]["occurrence"], hit["parameters"]) for hit in hits],
        "hits of the dump": files_of(api.all(f"/dumps/{dump['id']}/hits", limit=10_000)),
        **{field: check[field] for field in ("result", "coverage", "progress")},
        **{field: dump[field] for field in ("counts", "bytes", "indexed")},
    }


@contextmanager
def _listening(api: Api, events: list[Any]) -> Iterator[None]:
    """Adds to `events`, resuming after the last of them."""

    def listen() -> None:
        with suppress(ConnectionClosed):
            for message in socket:
                if (event := json.loads(message))["type"] != "heartbeat":
                    events.append(event)

    with api.socket(f"after={events[-1]['seq'] if events else 0}") as socket:
        listener = Thread(target=listen)
        listener.start()
        yield
    listener.join()


def _broken_run(root: Path, state: Path, kills: dict[str, int], chance: random.Random, unbroken: Any) -> Counter[str]:
    """Returns how many kills landed in each kind of job."""
    moments = [(kind, chance.uniform(0, _LATEST_SHARE)) for kind in _KINDS for _ in range(kills[kind])]
    jobs: dict[str, int] = {}
    events: list[Any] = []
    landed = Counter[str]()
    for kind, share in sorted(moments, key=lambda moment: (_KINDS.index(moment[0]), moment[1])):
        with served([root], state) as server, _listening(server.api, events):
            jobs = jobs or start_jobs(server.api)
            await_progress(server.api, jobs[kind], share)
            time.sleep(chance.uniform(0, _JITTER_SECONDS))
            server.process.kill()
            server.process.wait()
        with catalog_copy(state) as catalog:
            assert catalog.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            (found,) = catalog.execute("SELECT state FROM jobs WHERE id = ?", (jobs[kind],)).fetchone()
        landed[kind if found == "running" else "missed"] += 1
    with served([root], state) as server, _listening(server.api, events):
        outcome = _outcome(server.api, jobs)
        assert outcome == unbroken, f"These differ: {[key for key in outcome if outcome[key] != unbroken[key]]}"
        log = server.api.all("/events", after=0, limit=10_000)
        deadline = time.monotonic() + 60
        while len(events) < len(log) and time.monotonic() < deadline:
            time.sleep(0.02)
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1)), "A gap or a repeat"
    assert events[: len(log)] == log, "The client's events are not the log's"
    assert files_of(event["data"] for event in events if event["type"] == "hit") == [hit[0] for hit in unbroken["hits"]]
    return landed


def trial(folder: Path, training: Training, iterations: int, kills_each: int, kills_per_run: int) -> Counter[str]:
    """Goes on until `kills_each` kills have landed in indexing, and as many in checking."""
    training.link(range(iterations))
    with served([training.dump], folder / "unbroken") as server:
        unbroken = _outcome(server.api, start_jobs(server.api))
    assert [hit[0] for hit in unbroken["hits"]] == training.faults(range(iterations))
    landed, chance = Counter[str](), random.Random(0)
    for run in range(2 * kills_each + _SPARE_ROUNDS):
        kills = {kind: min(kills_each - landed[kind], kills_per_run) for kind in _KINDS}
        if not any(kills.values()):
            return landed
        landed += _broken_run(training.dump, folder / f"broken-{run}", kills, chance, unbroken)
    raise AssertionError(f"Too few kills landed inside a job: {landed}")


def main() -> None:
    iterations = 100
    with TemporaryDirectory() as name:
        training = Training(Path(name, "dump"), nodes=1000, fault_share=0.01, elements=2048)
        landed = trial(Path(name), training, iterations, kills_each=25, kills_per_run=5)
    hits = len(training.faults(range(iterations)))
    print(f"Kills inside indexing: {landed['index']}; inside checking: {landed['check']}; late: {landed['missed']}.")
    print(f"Every run ended with the same {hits:,} hits, and no event was lost or repeated.")


if __name__ == "__main__":
    main()
