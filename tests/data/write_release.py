"""Records what a release stores and offers, for the tests in tests/compatibility.

With that release installed, and the samples unpacked into SAMPLES:

    python -m tests.data.write_release SAMPLES tests/data/released/COMMIT.tar.xz

The archive holds the dumps, the catalog that the release wrote about them, its answers, and its public names.
"""

import json
import os
import shutil
import sqlite3
import sys
import threading
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.compatibility.surface import public_names
from tests.serving import save_tensor, serving

#: Where the catalog and the answers say that the dumps are.
ROOT = "/srv/dumps"
SAMPLES = (
    *("ms210-conv-fault", "ms210-conv-healthy", "probe-stats-l1-fault", "probe-stats-l1-healthy"),
    *("probe-tensor-l0-fp16-fault", "ascend-async-constructed"),
)
QUERIES = {"tensors": {"include": "summary"}, "hits": {"outcome": "all"}, "events": {"after": 0, "outcome": "all"}}
STATISTICS = """\
Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value,L2Norm Value
Add,Default/Add-op0,3,7,1700000000000300,output,0,24,float32,"(2,3)",2.5,0,3,
Log,Default/Log-op1,4,7,1700000000000400,output,0,24,float32,"(2,3)",{}
"""


def write_dumps(samples, root):
    for name in SAMPLES:
        shutil.copytree(samples / name, root / name)
    for iteration, stats in enumerate(["0.9,-1,2,", "0.9,-inf,inf,"]):
        (root / f"statistics/rank_0/Net/0/{iteration}").mkdir(parents=True)
        (root / f"statistics/rank_0/Net/0/{iteration}/statistic.csv").write_text(STATISTICS.format(stats))
    for step, weight in enumerate([1, 50, np.nan]):
        (root / f"checkpoints/step_{step}").mkdir(parents=True)
        np.savez(root / f"checkpoints/step_{step}/model.npz", **{"fc.weight": np.full((4, 4), weight, np.float32)})
    (root / "checkpoints/step_2/cut.npy").write_bytes(b"\x93NUM")
    save_tensor(root / "interrupted", "Add-op1", [np.nan])
    # Too large to share a batch with the first.
    save_tensor(root / "interrupted", "Hung-op1", np.full(32 << 20, np.nan, np.float16), iteration=1)
    # An archive keeps whole seconds.
    for file in root.rglob("*"):
        os.utime(file, (1_700_000_000, 1_700_000_000))


def run_jobs(api, root):
    dumps = {path.name: api.register(path) for path in sorted(root.iterdir())}
    interrupted = dumps.pop("interrupted")
    for dump in dumps.values():
        api.ok("POST", f"/dumps/{dump}/watchpoints/recommended")
        edited = api.watch(dump, "too_large", [{"role": "weight"}], max_gt=1)
        api.run(f"/dumps/{dump}/checks")
        api.ok("PATCH", f"/watchpoints/{edited}", {"parameters": {"max_gt": 0.5}})
        api.run(f"/dumps/{dump}/checks")
        api.run(f"/dumps/{dump}/diagnoses")
    for name in "ms210-conv", "probe-stats-l1":
        api.run("/comparisons", {"left": {"dump": dumps[f"{name}-fault"]}, "right": {"dump": dumps[f"{name}-healthy"]}})
    unrelated = {"left": {"dump": dumps["statistics"]}, "right": {"dump": dumps["checkpoints"]}}
    assert api.ended(api.ok("POST", "/comparisons", unrelated))["state"] == "failed"
    return interrupted


def interrupt(api, dump):
    """Leaves a check and a comparison halfway, and a diagnosis in the queue."""

    def hang(event, arguments):
        if event == "open" and "Hung" in str(arguments[0]) and threading.current_thread().daemon:
            threading.Event().wait()

    sys.addaudithook(hang)
    api.watch(dump, "has_nan")
    halfway = [
        api.ok("POST", f"/dumps/{dump}/checks"),
        api.ok("POST", "/comparisons", {"left": {"dump": dump}, "right": {"dump": dump}}),
    ]
    for job in halfway:
        while not api.ok("GET", f"/jobs/{job['id']}", wait=1)["coverage"]["checked"]:
            pass
    api.ok("POST", f"/dumps/{dump}/diagnoses")


def answers(api):
    """By address, every list and a sample of the nodes."""
    found = {address: api.all(address) for address in ("/dumps", "/jobs")}
    for dump in found["/dumps"]:
        for part in "tensors", "nodes", "watchpoints", "hits", "problems", "overview":
            found[f"/dumps/{dump['id']}/{part}"] = api.all(f"/dumps/{dump['id']}/{part}", **QUERIES.get(part, {}))
        for node in found[f"/dumps/{dump['id']}/nodes"][::5]:
            found[f"/nodes/{node['id']}"] = api.ok("GET", f"/nodes/{node['id']}")
            found[f"/nodes/{node['id']}/series"] = api.all(f"/nodes/{node['id']}/series")
    for job in found["/jobs"]:
        if part := {"check": "hits", "compare": "pairs"}.get(job["kind"]):
            found[f"/jobs/{job['id']}/{part}"] = api.all(f"/jobs/{job['id']}/{part}", **QUERIES.get(part, {}))
    found["/events"] = api.all("/events", **QUERIES["events"])
    return found


def move_root(catalog, old, new):
    for table, column in ("dumps", "path"), ("events", "data"):
        catalog.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", [str(old), str(new)])


def main(samples, archive):
    with TemporaryDirectory() as scratch:
        root, state = Path(scratch, "dumps"), Path(scratch, "state")
        write_dumps(samples, root)
        with serving([root], state, workers=4, max_running_jobs=2) as api:
            interrupt(api, run_jobs(api, root))
            documents = {"answers.json": answers(api), "names.json": sorted(public_names(api))}
        release = Path(scratch, "release")
        release.mkdir()
        with closing(sqlite3.connect(state / "catalog.sqlite", isolation_level=None)) as catalog:
            move_root(catalog, root, ROOT)
            catalog.execute("VACUUM INTO ?", [str(release / "catalog.sqlite")])
        for name, document in documents.items():
            (release / name).write_text(json.dumps(document).replace(str(root), ROOT))
        root.rename(release / "dumps")
        shutil.make_archive(str(archive).removesuffix(".tar.xz"), "xztar", release, owner="root", group="root")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
