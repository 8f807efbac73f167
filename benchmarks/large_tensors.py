"""Gigabytes in few files: the kernels, downloads and memory."""

import http.client
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit
from zlib import crc32

from loky import cpu_count

from benchmarks import comparison, peers, workloads
from benchmarks.bench import Bench, first_check, found_by, timed
from benchmarks.workloads import GIB, THRESHOLD

_PLANTED = {(0, f"Add-op{number}") for number in range(0, workloads.LARGE_FILES, 16)}
_STATIC_SERVER = """
import sys, uvicorn
from starlette.staticfiles import StaticFiles
uvicorn.run(StaticFiles(directory=sys.argv[1]), fd=int(sys.argv[2]), log_level="error", lifespan="off")
"""


def _checks(bench: Bench, dump: Path, cold: bool = False) -> tuple[list[float], list[float]]:
    """Our times and the plain read's, taken in turns."""
    ours, reads = [], []
    for _ in range(bench.repeats):
        with bench.server(dump) as server:
            prepare = workloads.evict if cold else workloads.load
            prepare(dump)
            reads.append(timed(peers.plain_read, dump, cpu_count())[0])
            prepare(dump)
            seconds, job = timed(first_check, server, dump, "too_large", max_gt=THRESHOLD)
            assert found_by(server, job) == _PLANTED
            ours.append(seconds)
    return ours, reads


def summaries(bench: Bench) -> None:
    for dtype, gibibytes, share in ("float32", 2, 0.4), ("float16", 1, 0.2), ("bfloat16", 1, 0.2):
        work = f"index and first `too_large` check, {gibibytes * bench.scale:g} GiB of {dtype}"
        with bench.workload(workloads.write_large, dtype, int(gibibytes * GIB * bench.scale)) as dump:
            ours, reads = _checks(bench, dump)
            bench.faster(work, ours, "plain read", reads, share)
            if bench.engine and dtype != "bfloat16":
                workloads.load(dump)
                runs = [peers.engine(bench.engine, dump) for _ in range(min(bench.repeats, 3))]
                assert all(found == _PLANTED for _, found in runs)
                bench.faster("the same", ours, "MindSpore 2.0.0", [seconds for seconds, _ in runs], 25)
            if dtype == "float32":
                runs = [timed(peers.summary_loop, dump) for _ in range(min(bench.repeats, 3))]
                assert all(found == _PLANTED for _, found in runs)
                bench.faster("the same", ours, "NumPy loop, same statistics", [seconds for seconds, _ in runs], 10)
                ours, reads = _checks(bench, dump, cold=True)
                bench.faster("the same, cold page cache", ours, "plain read", reads, None)


def huge(bench: Bench) -> None:
    with bench.workload(workloads.write_large, "float32", int(8 * GIB * bench.scale), 1) as dump:
        times, cores = [], []
        for _ in range(bench.repeats):
            with bench.server(dump) as server:
                busy = sum(server.process.cpu_times()[:2])
                seconds, job = timed(first_check, server, dump, "too_large", max_gt=THRESHOLD)
                cores.append((sum(server.process.cpu_times()[:2]) - busy) / seconds)
                assert found_by(server, job) == {(0, "Add-op0")}
                times.append(seconds)
        reads = [timed(peers.plain_read, dump, 1)[0] for _ in range(bench.repeats)]
        work = f"one {8 * bench.scale:g} GiB tensor, on {max(cores):.1f} cores"
        bench.faster(work, times, "plain read on one thread", reads, None)


def comparing(bench: Bench) -> None:
    def write(left: Path) -> None:
        comparison.write_workload(left, left.with_name("right"), int(2 * GIB * bench.scale))

    with bench.workload(write) as left:
        right = left.with_name("right")
        loops = [timed(comparison.numpy_loop, left, right) for _ in range(min(bench.repeats, 3))]
        ours = []
        for _ in range(bench.repeats):
            with bench.server(left, right) as server:

                def compare() -> dict[str, object]:
                    ids = [server.api.ok("POST", "/dumps", {"path": str(path)})["id"] for path in (left, right)]
                    return dict(server.api.run("/comparisons", {"left": {"dump": ids[0]}, "right": {"dump": ids[1]}}))

                seconds, job = timed(compare)
                comparison.agree(server.api.all(f"/jobs/{job['id']}/pairs"), loops[0][1])
                ours.append(seconds)
        work = f"index and compare, {2 * bench.scale:g} GiB of float32"
        bench.faster(work, ours, "NumPy loop, same metrics", [seconds for seconds, _ in loops], 8)


def _download(url: str, token: str, checksum: bool = False) -> int:
    """The body's CRC if asked for, and else its length."""
    parts, buffer = urlsplit(url), memoryview(bytearray(1 << 20))
    with closing(http.client.HTTPConnection(parts.netloc)) as connection:
        connection.request("GET", parts.path, headers={"Authorization": f"Bearer {token}"})
        response, result = connection.getresponse(), 0
        while length := response.readinto(buffer):
            result = crc32(buffer[:length], result) if checksum else result + length
    return result


@contextmanager
def _static_server(folder: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-c", _STATIC_SERVER, str(folder), str(listener.fileno())]
        with subprocess.Popen(command, pass_fds=[listener.fileno()]) as process:
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                process.kill()


def downloads(bench: Bench) -> None:
    with (
        bench.workload(workloads.write_large, "float32", int(GIB * bench.scale), 1) as dump,
        bench.server(dump) as server,
        _static_server(dump) as static,
    ):
        (tensor,) = server.api.all(f"/dumps/{server.api.register(dump)}/tensors")
        urls = f"{server.url}/api/v1/tensors/{tensor['id']}/data", f"{static}/{tensor['file']}"
        assert len({_download(url, server.token, checksum=True) for url in urls}) == 1
        ours, theirs = zip(
            *([timed(_download, url, server.token)[0] for url in urls] for _ in range(bench.repeats)), strict=True
        )
        bench.faster(f"download of a {bench.scale:g} GiB tensor", ours, "uvicorn, static file", theirs, 0.8)
