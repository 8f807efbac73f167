"""Folders that have statistics only are kept as blocks of columns, and must answer as rows do."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from dumpscope.catalog import blocks
from dumpscope.indexing import block_writer, scan_tasks
from tests.serving import save_tensor, serving

HEADER = (
    "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,Max Value,Min Value,L2Norm Value\n"
)
QUERIES = (
    {},
    {"io": "output", "rank": 1},
    {"role": ["gradient", "weight"], "iteration": 1},
    {"node": "*softmax*", "slot": "0"},
    {"node": "Default/Add-op0", "graph": 0},
)


def write_csv(dump, rows, iteration=0, rank=0, graph=0):
    """A row is an operation's name, a timestamp, and its Max, Min and norm."""
    folder = dump / f"rank_{rank}/Net/{graph}/{iteration}"
    folder.mkdir(parents=True, exist_ok=True)
    lines = [
        f'{name.split("-")[0]},Default/{name},1,0,{time},output,0,8,float32,"(2,)",{cells},\n'
        for name, time, cells in rows
    ]
    (folder / "statistic.csv").write_text(HEADER + "".join(lines))
    return folder


def write_msprobe(dump, maxima, step=0):
    folder = dump / f"step{step}/rank0"
    folder.mkdir(parents=True, exist_ok=True)
    item = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "Min": -1.0}
    data = {f"Torch.{name}.0.forward": {"output": [item | {"Max": most}]} for name, most in maxima.items()}
    (folder / "dump.json").write_text(json.dumps({"data": data}))
    return folder


def looping_graphs(path):
    """Two graphs whose operations take turns, and one operation that runs three times."""
    for iteration, rank in np.ndindex(2, 2):
        last = "nan,nan,nan" if (iteration, rank) == (1, 1) else "3,1,4"
        write_csv(path, [("Add-op0", 10, "1,0,1"), ("Add-op0", 30, "2,0,2"), ("Add-op0", 50, last)], iteration, rank)
        write_csv(path, [("Mul-op1", 40, "9,-1,9"), ("Log-op2", 20, "0.5,-inf,inf")], iteration, rank, graph=1)
    save_tensor(path, "Exp-op3", [7.0, 8.0], graph=2, timestamp=25)


def without_ids(document):
    if isinstance(document, list):
        return list(map(without_ids, document))
    if isinstance(document, dict):
        return {k: without_ids(v) for k, v in document.items() if k != "id" and (k, type(v)) != ("tensor", int)}
    return document


def everything(api, path):
    dump = api.register(path)
    address = f"/dumps/{dump}"
    found = {"counts": api.ok("GET", address)["counts"], "diagnosis": api.run(f"{address}/diagnoses")["result"]}
    api.ok("POST", f"{address}/watchpoints/recommended")
    api.watch(dump, "too_large", [{"io": "output", "min_elements": 2}, {"node": "*pow*", "io": "input"}], max_gt=1.9)
    api.watch(dump, "too_large", [{"occurrence": "last", "graphs": 0}], max_gt=1.95)
    api.watch(dump, "spike", [{"node": "*mean*"}])
    api.watch(dump, "rank_outlier", [{"node": "*silu*"}], l2_norm_factor=1.05)
    check = api.run(f"{address}/checks")
    found |= {"check": [check[name] for name in ("result", "coverage", "progress", "steps")]}
    found["overview"] = api.all(f"{address}/overview")
    for query in QUERIES:
        found[f"tensors {query}"] = api.all(f"{address}/tensors", include="summary", limit=97, **query)
        found[f"hits {query}"] = api.all(f"{address}/hits", outcome="all", limit=97, **query)
    for by in "node", "role", "io", "graph":
        found[f"groups {by}"] = api.all(f"{address}/hits/groups", by=by)
    for node in api.all(f"{address}/nodes")[::23]:
        found[f"node {node['name']}"] = [
            api.ok("GET", f"/nodes/{node['id']}"),
            api.all(f"/nodes/{node['id']}/series", limit=3),
        ]
    for tensor in found["tensors {}"][::41]:
        assert api.ok("GET", f"/tensors/{tensor['id']}", include="summary") == tensor
    return without_ids(found)


def stored(state, query):
    with closing(sqlite3.connect(state / "catalog.sqlite")) as catalog:
        return catalog.execute(query).fetchone()[0]


@pytest.mark.parametrize("kind", ["transformer", "looping graphs", "probe-stats-mix-2rank-fault"])
def test_blocks_answer_as_rows_do(samples, tmp_path, monkeypatch, kind):
    path = tmp_path / "dump"
    if kind == "transformer":
        transformer_dump.write(path, Run(150, ranks=2, steps=3, fault_step=2))
    elif kind == "looping graphs":
        looping_graphs(path)
    else:
        shutil.copytree(samples / kind, path)
    for module in blocks, block_writer:
        monkeypatch.setattr(module, "CHUNK_ROWS", 50)
    with serving([path], tmp_path / "blocks") as api:
        from_blocks = everything(api, path)
    read = scan_tasks.read_folders
    monkeypatch.setattr(
        scan_tasks,
        "read_folders",
        lambda files, name, parts, dtype: read(files, name, [(*p[:2], False) for p in parts], dtype),
    )
    with serving([path], tmp_path / "rows") as api:
        from_rows = everything(api, path)
    assert [stored(tmp_path / state, "SELECT count(*) > 0 FROM blocks") for state in ("blocks", "rows")] == [1, 0]
    assert from_rows["hits {}"]
    for key, expected in from_rows.items():
        assert from_blocks[key] == expected, key


def test_figures_are_the_files_own_and_the_structure_is_kept_once(tmp_path):
    run, path = Run(150, ranks=2, steps=3), tmp_path / "dump"
    transformer_dump.write(path, run)
    with serving([path], tmp_path / "state") as api:
        dump = api.register(path)
        (node,) = api.all(f"/dumps/{dump}/nodes", node="Tensor.addcdiv_.0.forward")
        series = api.all(f"/nodes/{node['id']}/series", statistic="max")
        arguments = [api.ok("GET", f"/nodes/{node['id']}", iteration=step)["arguments"]["3"] for step in range(3)]
    entries = [json.loads(file.read_text())["data"][node["name"]] for file in sorted(path.glob("*/*/dump.json"))]
    assert [point["value"] for point in series] == [entry["output"][0]["Max"] for entry in entries]
    assert arguments == [str(entry["input_args"][3]["value"]) for entry in entries[::2]]
    tables = ("tensors", "structures", "layouts", "blocks")
    assert [stored(tmp_path / "state", f"SELECT count(*) FROM {table}") for table in tables] == [0, 1, 1, 6]


def listed(api, dump):
    tensors = api.all(f"/dumps/{dump}/tensors", include="summary")
    return {each["op_type"]: (each["id"], each["summary"] and each["summary"]["max"]) for each in tensors}


def changes(api, dump):
    result = api.run(f"/dumps/{dump}/index")["result"]
    return result["added"], result["changed"], result["removed"]


def test_ids_and_hits_outlive_a_file_that_is_written_again(api, tmp_path):
    write_msprobe(tmp_path, {"a": 1.0, "b": 5.0})
    dump = api.register(tmp_path)
    first = listed(api, dump)
    _, (hit,) = api.check(dump, "too_large", max_gt=4)
    version = api.ok("GET", f"/dumps/{dump}")["version"]

    write_msprobe(tmp_path, {"a": 1.0, "b": 5.0})
    assert (changes(api, dump), api.ok("GET", f"/dumps/{dump}")["version"]) == ((0, 0, 0), version)

    write_msprobe(tmp_path, {"new": 3.0, "a": 2.0})
    assert changes(api, dump) == (1, 1, 1)
    second = listed(api, dump)
    assert (list(second), second["a"]) == (["new", "a"], (first["a"][0], 2.0))
    assert second["new"][0] not in (first["a"][0], first["b"][0])
    assert api.ok("GET", f"/tensors/{first['b'][0]}")["node"] == "Torch.b.0.forward"
    assert api.ok("GET", f"/tensors/{second['new'][0]}", include="summary")["summary"]["max"] == 3.0
    assert api.all(f"/dumps/{dump}/hits", node="Torch.b.0.forward") == [hit]

    shutil.rmtree(tmp_path / "step0")
    assert (changes(api, dump), listed(api, dump)) == ((0, 0, 2), {})
    write_msprobe(tmp_path, {"b": 5.0, "new": 3.0})
    assert changes(api, dump) == (0, 2, 0)
    assert listed(api, dump) == {"b": first["b"], "new": second["new"]}
    api.run(f"/dumps/{dump}/checks")
    assert api.all(f"/dumps/{dump}/hits") == [hit]


def test_a_file_that_grows_leaves_one_block(tmp_path):
    path, rows = tmp_path / "dump", [(f"Op{number}-op{number}", number, "1,0,1") for number in range(1, 6)]
    write_csv(path, rows[:1])
    with serving([path], tmp_path / "state") as api:
        dump = api.register(path)
        for count in range(2, 6):
            before = listed(api, dump)
            write_csv(path, rows[:count])
            assert changes(api, dump) == (1, 0, 0)
            assert before.items() < listed(api, dump).items()
    assert [stored(tmp_path / "state", f"SELECT count(*) FROM {table}") for table in ("blocks", "layouts")] == [1, 1]


def test_a_folder_that_gains_values_keeps_its_ids(api, tmp_path):
    write_csv(tmp_path, [("Add-op0", 10, "9,0,9"), ("Mul-op1", 20, "2,0,2")])
    dump = api.register(tmp_path)
    before = listed(api, dump)
    _, hits = api.check(dump, "too_large", max_gt=4)
    save_tensor(tmp_path, "Exp-op2", [3.0], timestamp=15)
    assert changes(api, dump)[::2] == (1, 0)
    after = listed(api, dump)
    assert (list(after), after["Add"], after["Mul"]) == (["Add", "Exp", "Mul"], before["Add"], before["Mul"])
    assert api.all(f"/dumps/{dump}/hits", op_type="Add") == hits


def test_a_registration_that_selects_nodes_keeps_only_those(api, tmp_path):
    write_msprobe(tmp_path, {"a": 1.0, "b": 2.0, "c": 3.0})
    dump = api.register(tmp_path, select={"node": ["*.c.*", "Torch.a"]})
    before = listed(api, dump)
    assert {name: most for name, (_, most) in before.items()} == {"a": 1.0, "c": 3.0}
    api.succeeded(api.ok("PATCH", f"/dumps/{dump}", {"select": None})["job"])
    after = listed(api, dump)
    assert (list(after), after["a"], after["c"]) == (["a", "b", "c"], before["a"], before["c"])
