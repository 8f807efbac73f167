"""Many files of 1 KB: indexing, the catalog, hits and lists."""

import asyncio
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory
from typing import Any

from websockets.asyncio.client import connect

from benchmarks import peers, workloads
from benchmarks.bench import Bench, first_check, found_by, timed
from benchmarks.served import Served, served
from benchmarks.workloads import GIB, THRESHOLD
from dumpscope.catalog import summaries
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.tensor_filters import EVERYTHING, TensorFilter
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.tensors.stats import TensorStats

_PAGE_REPEATS = 30
_SHARED_MEMORY = Path("/dev/shm")
_TIMED_LOOP = """
import pathlib, sys
from benchmarks import bench, peers
print(bench.timed(peers.nan_loop, pathlib.Path(sys.argv[1]))[0])
"""


def _page_routes(server: Served, job: Any) -> dict[str, str]:
    api, dump = server.api, job["dump"]
    middle = api.ok("GET", f"/dumps/{dump}")["iterations"][-1] // 2
    anchor = api.ok("GET", f"/dumps/{dump}/tensors", iteration=middle, limit=1)
    node = anchor["items"][0]["node_id"]
    return {
        "first page of tensors": f"/dumps/{dump}/tensors?limit=100",
        "middle page of tensors": f"/dumps/{dump}/tensors?limit=100&cursor={anchor['next']}",
        "page of one iteration's tensors": f"/dumps/{dump}/tensors?limit=100&iteration={middle}",
        "page of one node's tensors": f"/dumps/{dump}/tensors?limit=100&node=Add-op5",
        "page of hits": f"/dumps/{dump}/hits?limit=10",
        "page of a series": f"/nodes/{node}/series?limit=100",
        "page of the overview": f"/dumps/{dump}/overview?limit=100",
    }


async def _all_hits_pushed(server: Served, dump: Path, count: int) -> float:
    async with connect(
        server.api.socket_url("type=hit"), additional_headers=server.api.authorization, proxy=None
    ) as socket:
        started = time.perf_counter()
        checking = asyncio.create_task(asyncio.to_thread(first_check, server, dump, "has_nan", max_gt=0))
        received = 0
        while received < count:
            received += '"type":"hit"' in str(await socket.recv())
        seconds = time.perf_counter() - started
        assert (await checking)["result"]["hits"] == count
    return seconds


def _race_for_nan(server: Served, dump: Path, ours: list[float], loops: list[float]) -> Any:
    """Adds the times of the loop and of a first check, which must agree. Returns the job."""
    seconds, expected = timed(peers.nan_loop, dump)
    loops.append(seconds)
    seconds, job = timed(first_check, server, dump, "has_nan")
    ours.append(seconds)
    assert found_by(server, job) == expected
    return job


def small_files(bench: Bench) -> None:
    count = int(100_000 * bench.scale)
    times = defaultdict[str, list[float]](list)
    with bench.workload(workloads.write_small, count) as dump:
        for _ in range(bench.repeats):
            with bench.server(dump) as server:
                job = _race_for_nan(server, dump, times["first"], times["loop"])
                seconds, (job, _) = timed(server.api.check, job["dump"], "too_large", max_gt=THRESHOLD)
                times["again"].append(seconds)
                seconds, expected = timed(peers.threshold_loop, dump)
                times["threshold loop"].append(seconds)
                assert found_by(server, job) == expected
            with bench.server(dump) as server:
                times["all hit"].append(asyncio.run(_all_hits_pushed(server, dump, count)))
    bench.faster(
        f"index and first NaN check, {count:,} files of 1 KB", times["first"], "`np.load` loop", times["loop"], 2
    )
    bench.faster("a check with a new threshold on them", times["again"], "`np.load` loop", times["threshold loop"], 20)
    bench.slower(
        "index and check where all hit, pushed to a listener", times["all hit"], "the clean one", times["first"], 2
    )


def small_folders(bench: Bench) -> None:
    count = int(100_000 * bench.scale)
    for nodes in 100, 10:
        ours, loops = list[float](), list[float]()
        with bench.workload(workloads.write_small, count, nodes) as dump:
            for _ in range(min(bench.repeats, 3)):
                with bench.server(dump) as server:
                    _race_for_nan(server, dump, ours, loops)
        bench.faster(
            f"index and first NaN check, {count:,} files, {nodes} to a folder", ours, "`np.load` loop", loops, None
        )


def scaling(bench: Bench) -> None:
    """In shared memory, since a page cache need not keep a million files for as long as this takes."""
    count = int(100_000 * bench.scale)

    def scan(server: Served, dump: Path, files: int) -> tuple[float, Any]:
        seconds, job = timed(first_check, server, dump, "has_nan")
        assert found_by(server, job) == {(at, "Add-op7") for at in range(0, max(files // workloads.NODES, 1), 10)}
        return seconds, job

    with (
        bench.workload(workloads.write_small, count, under=_SHARED_MEMORY) as few,
        bench.workload(workloads.write_small, 10 * count, under=_SHARED_MEMORY) as many,
    ):
        tenths, pages = [], defaultdict(list)
        for _ in range(bench.repeats - 1):
            with bench.server(few) as small:
                tenths.append(scan(small, few, count)[0])
        with bench.server(many) as large, bench.server(few) as small:
            whole, large_job = scan(large, many, 10 * count)
            tenth, small_job = scan(small, few, count)
            small_routes, large_routes = _page_routes(small, small_job), _page_routes(large, large_job)
            for name in [*large_routes] * _PAGE_REPEATS:
                pages[name, "small"].append(timed(small.api.ok, "GET", small_routes[name])[0])
                pages[name, "large"].append(timed(large.api.ok, "GET", large_routes[name])[0])
    bench.slower(f"index and first NaN check, {10 * count:,} files", [whole], "a tenth of them", [*tenths, tenth], 12)
    worst = max(large_routes, key=lambda name: median(pages[name, "large"]) / median(pages[name, "small"]))
    work = f"the worst of {len(large_routes)} kinds of page there ({worst})"
    bench.slower(work, pages[worst, "large"], "at a tenth of the files", pages[worst, "small"], 2)


def slow_filesystem(bench: Bench) -> None:
    library = bench.folder / "slow_opens.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("slow_opens.c")], check=True)
    slowly = ["env", f"LD_PRELOAD={library}"]
    count, ours = int(10_000 * bench.scale), []
    with bench.workload(workloads.write_small, count) as dump:
        expected = peers.nan_loop(dump)
        loop = float(subprocess.check_output([*slowly, sys.executable, "-c", _TIMED_LOOP, dump]))
        for _ in range(bench.repeats):
            with bench.server(dump, launcher=slowly) as server:
                seconds, job = timed(first_check, server, dump, "has_nan")
                assert found_by(server, job) == expected
                ours.append(seconds)
    bench.faster(f"index and first NaN check, {count:,} files, 2 ms per open", ours, "`np.load` loop", [loop], 10)


def responsiveness(bench: Bench) -> None:
    def latency(server: Served) -> float:
        time.sleep(0.002)
        return timed(server.api.ok, "GET", "/tensors/1")[0]

    scans: dict[str, tuple[Any, ...]] = {
        "large tensors": (workloads.write_large, "float32", int(2 * GIB * bench.scale)),
        "small files": (workloads.write_small, int(100_000 * bench.scale)),
    }
    for name, workload in scans.items():
        idle, busy = [], []
        with bench.workload(*workload) as dump:
            for _ in range(bench.repeats):
                with bench.server(dump) as server:
                    idle += [latency(server) for _ in range(300)][10:]
                    number = server.api.ok("POST", "/dumps", {"path": str(dump)})["id"]
                    server.api.watch(number, "has_nan")
                    job = server.api.ok("POST", f"/dumps/{number}/checks")
                    while job["state"] in ("queued", "running"):
                        busy += [latency(server) for _ in range(5)]
                        job = server.api.ok("GET", f"/jobs/{job['id']}")
        percentiles = [[quantiles(each, n=100, method="inclusive")[98]] for each in (busy, idle)]
        bench.slower(
            f"a small request during a scan of {name}, 99th percentile", percentiles[0], "idle", percentiles[1], 10
        )


def writer(bench: Bench) -> None:
    """What the server does for each summary when reading costs it nothing, as with a large cluster."""
    count = int(100_000 * bench.scale)
    stats = TensorStats(224, False, False, False, 0, 0, 0, 0, 100, 124, -2.5, 2.5, 0.1, 0.8, 1.1, 15.2)
    with bench.workload(workloads.write_small, count) as dump, TemporaryDirectory(dir=bench.folder) as state:
        with served([dump], Path(state)) as server:
            server.api.succeeded(server.api.ok("GET", "/dumps/1")["job"])
        with closing(Catalog(Path(state, "catalog.sqlite"))) as catalog:
            span, writing, started = EVERYTHING, 0.0, time.perf_counter()
            while True:
                with catalog.reading() as connection:
                    batch = summaries.unread(connection, TensorFilter(1), span, BATCH_TENSORS)
                if not batch.keys:
                    break
                span, before = span._replace(after=batch.keys[-1]), time.perf_counter()
                with catalog.writing() as connection:
                    ids, stamps = [key[3] for key in batch.keys], [location.stamp for location in batch.locations]
                    summaries.keep(connection, ids, stamps, [stats] * len(ids))
                writing += time.perf_counter() - before
            total = time.perf_counter() - started
    bench.row("summaries that the catalog's writer takes", f"{round(count / writing, -3):,.0f} a second")
    bench.row("the same, with planning the batches", f"{round(count / total, -3):,.0f} a second")
