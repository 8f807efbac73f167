"""Sends a server every common kind of request, abandoned downloads included, and watches its files and memory."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from benchmarks.api import Api
from benchmarks.served import Served, served
from benchmarks.training import Training

# More than the socket's buffers hold, so that a download really is cut short.
_LARGE_ELEMENTS = 8 << 20
# The catalog's pool may open connections, of two descriptors each, when requests happen to overlap.
_SPARE_FILES = 6
_SPARE_MEGABYTES = 10
_STAGES = 5


class Usage(NamedTuple):
    files: int
    megabytes: float


def _get(api: Api, path: str, status: int = 200, token: str | None = None) -> None:
    response = api.get(path, headers={"Authorization": f"Bearer {token or api.token}"})
    assert response.status_code == status, (path, response.text)


def _abandon(api: Api, path: str) -> None:
    with api.stream("GET", path) as response:
        assert response.status_code == 200, (path, response.read())
        next(response.iter_raw())


def _listen(api: Api) -> None:
    with api.socket("after=0", max_queue=None) as socket:
        socket.recv(60)


def _requests(api: Api) -> list[Callable[[], None]]:
    (dump,) = (each["id"] for each in api.all("/dumps"))
    job, _ = api.check(dump, "has_nan")
    small, large = (api.all(f"/dumps/{dump}/tensors", iteration=iteration)[0]["id"] for iteration in (0, 1))
    paths = [
        *(f"/dumps/{dump}/{part}" for part in ("tensors?include=summary", "hits", "overview")),
        *(f"/tensors/{small}/{part}" for part in ("data", "data?format=json", "stats", "histogram")),
        f"/tensors/{large}/data?slice=100:200",
        f"/jobs/{job['id']}?wait=1",
        f"{api.url}/metrics",
    ]
    return [
        *(partial(_get, api, path) for path in paths),
        partial(_get, api, "/tensors/999999", 404),
        partial(_get, api, f"/tensors/{small}/data?slice=nonsense", 422),
        partial(_get, api, "/dumps", 401, "wrong"),
        partial(_abandon, api, f"/tensors/{large}/data"),
        partial(_abandon, api, f"/tensors/{large}/data?slice=::2&dtype=float64"),
        partial(_listen, api),
    ]


def _usage_at_rest(server: Served, dump: Path) -> Usage:
    def holds_something() -> bool:
        metrics = server.api.get(f"{server.url}/metrics").text.splitlines()
        released = {"dumpscope_sockets 0.0", "dumpscope_read_buffer_bytes 0.0"} <= set(metrics)
        return not released or any(Path(file.path).is_relative_to(dump) for file in server.process.open_files())

    deadline = time.monotonic() + 20
    while holds_something():
        assert time.monotonic() < deadline, "The server still holds a socket, a buffer or a tensor's file"
        time.sleep(0.05)
    return Usage(server.process.num_fds(), server.process.memory_info().rss / 1e6)


def trial(folder: Path, requests: int) -> list[Usage]:
    """The usage after a warm-up, and then after each fifth of the requests."""
    dump = folder / "dump"
    Training(dump, nodes=20, fault_share=0.2).write([0])
    Training(dump, nodes=1, fault_share=0, elements=_LARGE_ELEMENTS).write([1])
    usage = []
    with served([dump], folder / "state") as server:
        endless = cycle(_requests(server.api))
        for _ in range(1 + _STAGES):
            for request in islice(endless, requests // _STAGES):
                request()
            usage.append(_usage_at_rest(server, dump))
        assert '"level": "error"' not in server.log.read_text(), server.log.read_text()[-3000:]
    assert usage[-1].files <= usage[0].files + _SPARE_FILES, f"Open files grew: {usage}"
    return usage


def main() -> None:
    requests = 10_000
    with TemporaryDirectory() as name:
        usage = trial(Path(name), requests)
    print("requests  open files  memory (MB)")
    for stage, (files, megabytes) in enumerate(usage):
        print(f"{stage * requests // _STAGES:8,}  {files:10}  {megabytes:11.1f}")
    assert usage[-1].megabytes <= usage[0].megabytes + _SPARE_MEGABYTES, "Memory grew"


if __name__ == "__main__":
    main()
