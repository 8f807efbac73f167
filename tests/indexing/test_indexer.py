import os
import shutil

import numpy as np

from dumpscope.indexing import scan_tasks
from tests.opening import opened_files
from tests.serving import save_tensor


def test_indexing_again_reads_only_what_changed(api, copy_of):
    path = copy_of("ms20-conv-healthy")
    dump = api.register(path)
    before = api.all(f"/dumps/{dump}/tensors")
    with opened_files() as opened:
        assert api.run(f"/dumps/{dump}/index")["result"] == {"added": 0, "changed": 0, "removed": 0, "problems": 0}
    assert opened == []

    replaced, removed = (path / tensor["file"] for tensor in before[100:102])
    np.save(replaced, np.zeros(3))
    removed.unlink()
    added = save_tensor(path, "Log-op47", [1], iteration=9)
    with opened_files() as opened:
        assert api.run(f"/dumps/{dump}/index")["result"] == {"added": 1, "changed": 1, "removed": 1, "problems": 0}
    assert sorted(opened) == sorted([replaced.name, added.name])
    after = api.all(f"/dumps/{dump}/tensors")
    assert after[:-1] == [*before[:100], before[100] | {"dtype": "float64", "shape": [3]}, *before[102:]]
    assert after[-1]["node"] == "Default/network-Net/features-LogFeatures/Log-op47"


def test_a_file_rewritten_with_its_old_size_and_time_is_read_again(api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [1])
    dump = api.register(tmp_path)
    assert api.check(dump, "has_nan")[1] == []
    status = file.stat()
    save_tensor(tmp_path, "Add-op1", [np.nan])
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    api.run(f"/dumps/{dump}/index")
    assert len(api.check(dump, "has_nan")[1]) == 1


def test_a_change_of_mode_doubles_no_hit(api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [np.nan])
    dump = api.register(tmp_path)
    _, hits = api.check(dump, "has_nan")
    file.chmod(0o400)
    api.run(f"/dumps/{dump}/index")
    api.run(f"/dumps/{dump}/checks")
    assert api.all(f"/dumps/{dump}/hits") == hits


def test_graph_files_that_arrive_later_name_the_same_tensors(api, copy_of, tmp_path):
    path = copy_of("ms210-conv-healthy")
    for folder in "graphs", "execution_order":
        shutil.move(path / "rank_0" / folder, tmp_path)
    dump = api.register(path)
    before = api.all(f"/dumps/{dump}/tensors", op_type="Log")
    shutil.move(tmp_path / "graphs", path / "rank_0")
    api.run(f"/dumps/{dump}/index")
    after = api.all(f"/dumps/{dump}/tensors", op_type="Log")
    assert [tensor["id"] for tensor in after] == [tensor["id"] for tensor in before]
    assert {tensor["node"] for tensor in after} == {"Default/network-Net/features-LogFeatures/Log-op0"}


def test_a_folder_that_comes_back_keeps_its_ids_and_a_mended_file_is_no_problem(api, tmp_path):
    save_tensor(tmp_path / "dump", "Add-op1", [1])
    folder = save_tensor(tmp_path / "dump", "Add-op1", [2], iteration=1).parent
    save_tensor(tmp_path / "dump", "Add-op2", [2]).write_bytes(b"")
    dump = api.register(tmp_path / "dump")
    before = api.all(f"/dumps/{dump}/tensors")
    shutil.move(folder, tmp_path / "away")
    api.run(f"/dumps/{dump}/index")
    assert api.ok("GET", f"/dumps/{dump}")["iterations"] == [0]
    assert len(api.all(f"/dumps/{dump}/problems")) == 1
    shutil.move(tmp_path / "away", folder)
    save_tensor(tmp_path / "dump", "Add-op2", [2])
    api.run(f"/dumps/{dump}/index")
    assert api.all(f"/dumps/{dump}/tensors", node="Add-op1") == before
    assert api.all(f"/dumps/{dump}/problems") == []


def test_nets_of_one_dump_stay_apart(api, tmp_path):
    save_tensor(tmp_path, "w", [np.nan])
    (tmp_path / "rank_0/Net").rename(tmp_path / "rank_0/Other")
    save_tensor(tmp_path, "w", [np.nan], iteration=1)
    dump = api.register(tmp_path)
    assert api.ok("GET", f"/dumps/{dump}")["nets"] == ["Net", "Other"]
    assert [hit["tensor"]["net"] for hit in api.check(dump, "has_nan", [{"net": "Other"}])[1]] == ["Other"]


def test_a_folder_larger_than_a_batch_is_indexed_and_checked_whole(api, tmp_path):
    first = save_tensor(tmp_path, "Add-op0", [np.nan], timestamp=9000)
    for number in range(1, 5000):
        os.link(first, first.with_name(first.name.replace("op0", f"op{number}").replace("9000", str(9000 - number))))
    job, hits = api.check(api.register(tmp_path), "has_nan")
    assert [hit["tensor"]["node"] for hit in hits] == [f"Add-op{number}" for number in reversed(range(5000))]
    assert job["progress"] == {"done": 5000, "total": 5000}


def test_equal_graph_files_are_parsed_once(api, copy_of, monkeypatch):
    path, parsed, read = copy_of("ms210-conv-fault"), [], scan_tasks.read_structure
    for rank in 1, 2, 3:
        shutil.copytree(path / "rank_0", path / f"rank_{rank}")
    with next((path / "rank_3/graphs").glob("*.ir")).open("a") as file:
        file.write("\n")
    monkeypatch.setattr(
        scan_tasks, "read_structure", lambda *arguments: (parsed.append(arguments[2][0]), read(*arguments))[1]
    )
    dump = api.register(path)
    assert sorted(first.split("/")[0] for first in parsed) == ["rank_0", "rank_3"]
    names = [[each["node"] for each in api.all(f"/dumps/{dump}/tensors", rank=rank, limit=10_000)] for rank in range(4)]
    assert all(each == names[0] for each in names)
    assert any("/" in name for name in names[0])
