"""What the conformance cases leave out: the first generation, other layouts, bad arguments and bad files."""

import copy
import json
import os
import subprocess
import sys

import numpy as np
import pytest

from dumpscope import dbg_services as d
from tests.serving import save_tensor

HAS_NAN, MAX_GT, OVERFLOW, INIT = 0, 3, 13, 14
OUTPUTS = {"rank_id": [0], "root_graph_id": [0], "is_output": True}
ANYTHING = [d.Parameter("param", False, -(10**30))]


def service(path, net="Net", **options):
    return d.DbgServices(str(path), **options).initialize(net)


def values(data):
    return np.frombuffer(data.data_ptr, np.float32).reshape(data.shape)


def test_the_first_generation_on_its_own_layout(samples):
    file = next((samples / "ms12-bin-constructed").rglob("iteration_*/*Conv2D-op*_output_0_*.bin"))
    name = file.name.partition("_output_")[0].replace("--", "/")
    iteration, expected = int(file.parent.name.removeprefix("iteration_")), np.fromfile(file, np.float32)
    nodes = {name: {"device_id": [0], "root_graph_id": [1], "is_parameter": False}}
    backend = d.DbgServices(dump_file_path=str(file.parents[2]), verbose=False)
    backend = backend.initialize(net_name="any name", is_sync_mode=True).add_watchpoint(
        watchpoint_id=1, watch_condition=MAX_GT, check_node_list=nodes, parameter_list=ANYTHING
    )
    (hit,) = backend.check_watchpoints(iteration=iteration)
    assert (hit.name, hit.device_id, hit.root_graph_id, hit.parameters[0].actual_value) == (name, 0, 1, expected.max())
    info = d.TensorInfo(node_name=name, slot=0, iteration=iteration, device_id=0, root_graph_id=1, is_parameter=False)
    assert backend.read_tensors([info])[0].data_ptr == expected.tobytes()
    assert backend.remove_watchpoint(watchpoint_id=1).check_watchpoints(iteration) == []


def test_a_parameter_is_found_without_its_scope(tmp_path):
    save_tensor(tmp_path, "fc.bias", [1, 2])
    backend = service(tmp_path).add_watchpoint(
        1, MAX_GT, {"Default/fc/fc.bias": {"device_id": "*", "root_graph_id": "*", "is_parameter": True}}, ANYTHING
    )
    assert [hit.name for hit in backend.check_watchpoints(0)] == ["Default/fc/fc.bias"]
    info = d.TensorInfo("Default/fc/fc.bias", 0, 0, device_id=0, root_graph_id=0, is_parameter=True)
    assert values(backend.read_tensors([info])[0]).tolist() == [1, 2]


def test_naming_most_nodes_still_leaves_out_the_rest(tmp_path):
    for number in range(130):
        save_tensor(tmp_path, f"Add-op{number}", [np.nan], timestamp=number + 1)
    names = [f"Default/Add-op{number}" for number in range(5, 130)]
    backend = service(tmp_path).add_watchpoint(1, HAS_NAN, dict.fromkeys(names, OUTPUTS), [])
    assert [hit.name for hit in backend.check_watchpoints(0)] == names


def test_a_name_is_no_scope_and_no_pattern(tmp_path):
    for name in "fc", "fc.bias":
        save_tensor(tmp_path, name, [1])
    backend = service(tmp_path).add_watchpoint(1, MAX_GT, dict.fromkeys(["fc", "f*", "f?"], OUTPUTS), ANYTHING)
    assert [hit.name for hit in backend.check_watchpoints(0)] == ["fc"]


@pytest.mark.parametrize("dump", ["ms20-conv-fault", "ms210-conv-fault"])
def test_every_hit_of_a_real_dump_can_be_read_back_by_its_name(samples, dump):
    backend = service(samples / dump).add_watchpoint(1, OVERFLOW, {"*": OUTPUTS | {"root_graph_id": "*"}}, [])
    hits = backend.check_watchpoints(2)
    arrays = map(np.load, (samples / dump).glob("rank_0/Net/*/2/*.output.*.npy"))
    bad = sorted(array.tobytes() for array in arrays if array.dtype.kind == "f" and not np.isfinite(array).all())
    found = backend.read_tensors([d.TensorInfo(hit.name, hit.slot, 2, 0, hit.root_graph_id) for hit in hits])
    assert bad
    assert sorted(data.data_ptr for data in found) == bad


def test_instances_are_independent_and_leave_the_arguments_alone(tmp_path):
    save_tensor(tmp_path, "Add-op1", [np.nan])
    nodes, parameters = {"Add-op1": copy.deepcopy(OUTPUTS)}, [d.Parameter("median_gt", False, 0, hit=True)]
    first, second = service(tmp_path).add_watchpoint(1, HAS_NAN, nodes, parameters), service(tmp_path)
    assert nodes == {"Add-op1": OUTPUTS}
    nodes["Add-op1"]["rank_id"].clear()
    assert second.remove_watchpoint(1).check_watchpoints(0) == []
    assert [hit.parameters[0].hit for hit in first.check_watchpoints(0)] == [False]
    assert first.check_watchpoint_progress() == -1


def test_repeated_odd_and_unreachable_thresholds(tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, 3])
    given = [("max_gt", 5), ("max_gt", 2), ("mean_eq", 2), ("min_lt", np.nan)]
    parameters = [d.Parameter(name, False, value) for name, value in given]
    (hit,) = service(tmp_path).add_watchpoint(1, 22, {"Add-op1": OUTPUTS}, parameters).check_watchpoints(0)
    assert [(each.hit, each.actual_value) for each in hit.parameters] == [(False, 3), (True, 3), (False, 2), (False, 1)]


def test_a_live_dump_is_seen_as_it_grows(tmp_path):
    backend = service(tmp_path).add_watchpoint(1, HAS_NAN, {"Mul-op2": OUTPUTS}, [])
    with pytest.warns(UserWarning, match="no iteration yet"):
        assert backend.check_watchpoints(0) == []
    save_tensor(tmp_path, "Add-op1", [1])
    with pytest.warns(UserWarning, match="no watchpoint selects"):
        assert backend.check_watchpoints(0) == []
    save_tensor(tmp_path, "Mul-op2", [np.nan])
    assert len(backend.check_watchpoints(0)) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_an_iteration_that_was_not_dumped_gives_no_hit_and_a_warning(tmp_path):
    for iteration in "init", 0, 1, 5:
        save_tensor(tmp_path, "fc.weight", [1], iteration)
    backend = service(tmp_path).add_watchpoint(1, HAS_NAN, {"*": OUTPUTS}, [])
    backend.add_watchpoint(2, INIT, {"*": OUTPUTS}, [d.Parameter("max_gt", False, 9)])
    assert [backend.check_watchpoints(iteration) for iteration in (-1, 5)] == [[], []]
    with pytest.warns(UserWarning, match="of iteration 3. It has iterations init, 0-1, 5") as caught:
        assert backend.check_watchpoints(3) == []
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    "nodes",
    [{"Add-op2": OUTPUTS}, {"Add-op1": OUTPUTS | {"root_graph_id": [15]}}, {"*": OUTPUTS | {"is_output": False}}],
)
def test_watchpoints_that_select_nothing_give_a_warning(tmp_path, nodes):
    save_tensor(tmp_path, "Add-op1", [np.nan])
    with pytest.warns(UserWarning, match="no watchpoint selects .* has rank 0 and graph 0") as caught:
        assert service(tmp_path).add_watchpoint(1, HAS_NAN, nodes, []).check_watchpoints(0) == []
    assert caught[0].filename == __file__


def test_a_damaged_file_is_an_error_and_never_clean(tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [1, 2, 3])
    file.write_bytes(file.read_bytes()[:-2])
    save_tensor(tmp_path, "Mul-op2", np.zeros((0, 3), np.float32), timestamp=2)
    backend = service(tmp_path).add_watchpoint(1, HAS_NAN, {"Default/Add-op1": OUTPUTS, "Mul-op2": OUTPUTS}, [])
    with pytest.warns(UserWarning, match="was not checked"):
        found = [[(hit.name, hit.error_code) for hit in backend.check_watchpoints(0, flag)] for flag in (False, True)]
    assert found == [[("Default/Add-op1", 32)], [("Default/Add-op1", 32), ("Mul-op2", 32)]]
    with pytest.raises(RuntimeError, match="cannot be read"):
        backend.read_tensors([d.TensorInfo("Add-op1", 0, 0, 0, 0)])


def test_a_wrong_net_finds_nothing_and_says_so(tmp_path):
    save_tensor(tmp_path, "Add-op1", [np.nan])
    with pytest.warns(UserWarning, match="It has 'Net'"):
        backend = service(tmp_path, "net")
    with pytest.warns(UserWarning, match="Nothing was checked"):
        assert backend.add_watchpoint(1, HAS_NAN, {"*": OUTPUTS}, []).check_watchpoints(0) == []


def test_a_remote_dump_keeps_no_watchpoint(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, np.nan], iteration=1)
    save_tensor(tmp_path, "Add-op1", [1, np.nan], iteration=2)
    dump = api.register(tmp_path, select={"iterations": 1})
    backend = service(tmp_path, server=api.url, token=api.token).add_watchpoint(1, HAS_NAN, {"*": OUTPUTS}, [])
    assert [hit.name for hit in backend.check_watchpoints(1)] == ["Add-op1"]
    assert api.all(f"/dumps/{dump}/watchpoints") == []
    with pytest.raises(RuntimeError, match="indexes only"):
        backend.check_watchpoints(2)


@pytest.mark.parametrize(
    ("error", "mistake"),
    [
        (TypeError, lambda s: d.DbgServices(1)),
        (ValueError, lambda s: d.DbgServices(s.dump_file_path + "/absent")),
        (RuntimeError, lambda s: d.DbgServices(s.dump_file_path).check_watchpoints(0)),
        (TypeError, lambda s: s.initialize("Net", 1)),
        (ValueError, lambda s: s.initialize("Net", max_mem_usage=-1)),
        (TypeError, lambda s: s.add_watchpoint(True, 0, {}, [])),
        (ValueError, lambda s: s.add_watchpoint(-1, 0, {}, [])),
        (TypeError, lambda s: s.add_watchpoint(2**31, 0, {}, [])),
        (TypeError, lambda s: s.add_watchpoint(1, 0, [], [])),
        (TypeError, lambda s: s.add_watchpoint(1, 0, {}, [1.0])),
        (ValueError, lambda s: s.add_watchpoint(1, 0, {"a": OUTPUTS | {"rank": [0]}}, [])),
        (ValueError, lambda s: s.add_watchpoint(1, 0, {"a": OUTPUTS | {"rank_id": "0"}}, [])),
        (TypeError, lambda s: s.add_watchpoint(1, 0, {"a": OUTPUTS | {"rank_id": 0}}, [])),
        (RuntimeError, lambda s: s.add_watchpoint(1, 0, {"a": {"rank_id": [0]}}, [])),
        (ValueError, lambda s: s.check_watchpoints(-2)),
        (TypeError, lambda s: s.check_watchpoints(2**32)),
        (TypeError, lambda s: s.read_tensors(["a"])),
        (TypeError, lambda s: d.Parameter("param", False, "1")),
        (TypeError, lambda s: d.TensorInfo("a", 0, 0)),
        (ValueError, lambda s: d.TensorData(b"ab", 3, 1, [3])),
    ],
)
def test_bad_arguments_raise_what_the_original_did(tmp_path, error, mistake):
    backend = service(tmp_path)
    with pytest.raises(error):
        mistake(backend)


def test_a_script_leaves_nothing_behind(tmp_path):
    save_tensor(tmp_path / "dump", "Add-op1", [1])
    (home := tmp_path / "home").mkdir()
    script = "import dumpscope.dbg_services as d; print(d.DbgServices('dump').initialize('Net').initialized)"
    places = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_STATE_HOME"), str(home))
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=os.environ | places, capture_output=True)
    assert (done.stdout, done.stderr, list(home.iterdir())) == (b"True\n", b"", [])


def test_the_version_is_that_of_the_interface(samples):
    recorded = json.loads((samples / "ms20-conv-fault/rank_0/.dump_metadata/config.json").read_text())["ms_version"]
    assert d.get_version() == service(samples / "ms20-conv-fault").version == recorded


def test_a_name_may_begin_with_its_graphs_as_in_mindinsight(samples):
    name = "kernel_graph0/Default/network-Net/fc-Dense/MatMul-op0"  # other scopes have a MatMul-op0 too
    backend = service(samples / "ms210-conv-fault").add_watchpoint(1, OVERFLOW, {name: OUTPUTS}, [])
    assert [hit.name for hit in backend.check_watchpoints(2)] == [name]
